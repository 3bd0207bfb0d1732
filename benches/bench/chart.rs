//! Draws `benches/dead-pods.jsonl` as the README's chart.

use plotters::prelude::*;

use crate::dead_pods::{Sample, samples_file};
use crate::support::node::ROOT;

type Figure = fn(&Sample) -> f64;

const PANELS: [(&str, Figure); 3] = [
    ("Idle CPU, millicores", |sample| sample.millicores.iter().sum()),
    ("Memory, MiB", |sample| sample.mebibytes.iter().sum()),
    ("Kubelet's start to its first pod, s", |sample| sample.first_pod_seconds),
];
/// By containerd's version, and whether the pods were collected.
const LINES: [(&str, bool, RGBColor); 4] = [
    ("1.7", false, RGBColor(230, 159, 0)),
    ("2.1", false, RGBColor(190, 60, 0)),
    ("1.7", true, RGBColor(86, 180, 233)),
    ("2.1", true, RGBColor(0, 90, 160)),
];

pub fn draw() {
    let text = std::fs::read_to_string(samples_file()).unwrap();
    let samples: Vec<Sample> = text.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let path = format!("{ROOT}/docs/dead-pods.svg");
    let whole = SVGBackend::new(&path, (900, 330)).into_drawing_area();
    whole.fill(&WHITE).unwrap();
    let panels = whole.margin(8, 0, 0, 0).titled("What finished pods cost kubelet and containerd", ("sans-serif", 22));
    let most_pods = samples.iter().map(|sample| sample.pods).max().unwrap();
    for (position, (area, (title, figure))) in panels.unwrap().split_evenly((1, 3)).iter().zip(PANELS).enumerate() {
        let highest = samples.iter().map(figure).fold(0.0, f64::max);
        let mut chart = ChartBuilder::on(area);
        chart
            .caption(title, ("sans-serif", 17))
            .margin(12)
            .margin_right(20)
            .x_label_area_size(40)
            .y_label_area_size(36);
        let mut chart = chart.build_cartesian_2d(0..most_pods, 0.0..highest * 1.1).unwrap();
        let mut axes = chart.configure_mesh();
        axes.light_line_style(TRANSPARENT)
            .max_light_lines(1)
            .x_labels(5)
            .y_labels(6)
            .y_label_formatter(&|value| format!("{value:.0}"));
        axes.x_desc("Finished pods of three containers").label_style(("sans-serif", 14)).draw().unwrap();
        for (version, collected, color) in LINES {
            let is_on_it =
                |it: &&Sample| it.containerd.starts_with(version) && (it.collected == collected || it.pods == 0);
            let points = samples.iter().filter(is_on_it).map(|sample| (sample.pods, figure(sample)));
            let line =
                chart.draw_series(LineSeries::new(points, color.filled().stroke_width(2)).point_size(3)).unwrap();
            line.label(format!("{version}, {}", if collected { "collected" } else { "not collected" }));
            line.legend(move |(x, y)| PathElement::new([(x, y), (x + 18, y)], color.stroke_width(3)));
        }
        if position == PANELS.len() - 1 {
            let mut legend = chart.configure_series_labels();
            legend.background_style(WHITE).margin(4);
            legend.position(SeriesLabelPosition::UpperLeft).label_font(("sans-serif", 14)).draw().unwrap();
        }
    }
    whole.present().unwrap();
}
