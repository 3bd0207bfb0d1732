//! Settings and sockets as people really give them.

use std::os::unix::net::UnixListener;

use serde_json::Value;

use crate::support::sim::*;

fn setting(shown: &Value, key: &str) -> (String, String) {
    let setting = shown["settings"].as_array().unwrap().iter().find(|setting| setting["key"] == key).unwrap();
    (setting["value"].as_str().unwrap().to_owned(), setting["source"].as_str().unwrap().to_owned())
}

#[test]
fn bad_settings_exit_2_with_every_problem_and_nothing_is_removed() {
    let sim = Sim::new(CRI_O);
    sim.world().add("job", Pod::old());
    sim.configure("[gc]\nretension = '1h'\nmin_age = 60\nlow_watermark = '60%'\n");
    for command in ["sweep", "run", "status", "list containers", "config check", "config show", "config check -o json"]
    {
        sim.bilgepump(command)
            .exits(2)
            .says("config.toml:2: gc.retension: unknown key; did you mean gc.retention?")
            .says("config.toml:3: gc.min_age: \"60\" has no unit")
            .says("config.toml:4: gc.low_watermark (60%");
    }
    sim.configure("gc:\n  retention: 1h\n");
    sim.bilgepump("sweep").exits(2).says("config.toml:1: this looks like YAML");
    sim.configure("[[gc.rules]]\nnamespace = ''\nselector = 'a'\nretention = '0s'");
    sim.bilgepump("sweep").exits(2).says("config.toml:2: gc.rules.namespace");
    sim.configure("");
    sim.bilgepump("sweep --config absent.toml").exits(2).says("absent.toml: cannot read it");
    sim.bilgepump("sweep --retention 5").exits(2).says("has no unit");
    assert!(sim.world().calls.is_empty());
}

#[test]
fn layers_apply_in_order_from_either_side_of_the_command_and_show_says_which_won() {
    let sim = Sim::new(CRI_O);
    sim.configure("\u{feff}[gc]\r\nretention = '7 days'\r\nmin_age = '5m'\r\ninterval = '1m'\r\n");
    std::fs::write(sim.path("later.toml"), "gc.min_age = '2m'\ngc.interval = '2m'").unwrap();
    let shown = sim.bilgepump("config show --config later.toml --set gc.interval=3m -o json").ok().json();
    for (key, value, source) in [
        ("gc.high_watermark", "50%", "default"),
        ("gc.retention", "168h", "config.toml:2"),
        ("gc.min_age", "2m", "later.toml:1"),
        ("gc.interval", "3m", "command line"),
    ] {
        assert_eq!(setting(&shown, key), (value.to_owned(), source.to_owned()));
    }
}

#[test]
fn a_host_command_obeys_the_cluster_s_rules_that_the_daemon_left() {
    let sim = Sim::new(CRI_O);
    std::fs::write(sim.path("cluster.toml"), "[[gc.rules]]\nnamespace = 'batch'\nkeep = true").unwrap();
    sim.daemon("--cluster-config cluster.toml");
    sim.world().add("kept", Pod::old());
    sim.world().add("other", Pod { namespace: "ci", ..Pod::old() });
    sim.bilgepump("sweep").ok();
    assert_eq!(sim.world().names(), ["kept"]);
}

#[test]
fn a_socket_that_is_of_no_use_gets_an_error_that_names_it() {
    let sim = Sim::new(CRI_O);
    drop(UnixListener::bind(sim.path("dead.sock")).unwrap());
    let _silent = UnixListener::bind(sim.path("silent.sock")).unwrap();
    for (name, cause) in [
        ("absent.sock", "no such socket"),
        ("config.toml", "it is not a socket"),
        ("dead.sock", "nothing listens there"),
        ("silent.sock", "it is not a CRI socket"),
    ] {
        let path = sim.path(name).display().to_string();
        sim.bilgepump(&format!("sweep --runtime-endpoint unix://{path}")).exits(1).says(&path).says(cause);
    }
    sim.world().on_call(|_, _| Some(Fault::Fail(tonic::Status::unimplemented("unknown service"))));
    sim.bilgepump("sweep").exits(1).says("cri.sock").says("does not serve CRI v1");
}

#[test]
fn a_file_of_nothing_but_errors_gets_a_short_list() {
    let sim = Sim::new(CRI_O);
    let unknown_keys = (0..100_000).map(|number| format!("k{number}=1\n")).collect();
    let files = ["=\n".repeat(500_000), "=\n".repeat(1000), "[[gc.rules]]\n".repeat(80_000), unknown_keys];
    for text in files {
        sim.configure(text);
        let problems = sim.bilgepump("config check").exits(2).stderr;
        assert!(problems.starts_with("error: config.toml:1: ") && problems.lines().count() <= 21);
    }
}
