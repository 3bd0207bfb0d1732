//! What `make release` packs. Small files stand in for the release builds.

use serde_json::{Value, json};

use crate::support::chart::*;

const VERSION: &str = env!("CARGO_PKG_VERSION");

#[test]
fn a_version_or_a_tag_that_disagrees_is_named() {
    assert_eq!(tool(&format!("deploy/check-version v{VERSION}")).ok().stdout.trim(), VERSION);
    tool(&format!("deploy/check-version {VERSION}")).exits(1).says("the tag");
    for (file, words) in [
        ("plugin/Cargo.toml", "the plugin's version"),
        ("common/Cargo.toml", "the shared crate's version"),
        ("deploy/chart/Chart.yaml", "the chart's version"),
        ("deploy/chart/Chart.yaml", "the chart's appVersion"),
        ("deploy/bilgepump.yaml", "the manifest's image"),
    ] {
        let copy = tempfile::tempdir().unwrap();
        let enter = format!("cp -r --parents Cargo.toml */Cargo.toml deploy {0}; cd {0}", copy.path().display());
        tool(&format!("{enter}; sed -i s/{VERSION}/0.0.0/ {file}; deploy/check-version")).exits(1).says(words);
    }
}

#[test]
#[ignore = "needs helm"]
fn a_release_names_its_registry_has_each_platform_and_packs_to_the_same_bytes() {
    let work = tempfile::tempdir().unwrap();
    let (work, agent) = (work.path().display(), format!("bilgepump-{VERSION}"));
    // The rig has an `install` of its own, so /usr/bin goes first.
    let pack = |dist: &str, umask: &str| {
        tool(&format!(
            "umask {umask}; PATH=/usr/bin:$PATH
            export SOURCE_DATE_EPOCH=1700000000 REVISION=abc REPOSITORY=https://git.example/it
            for arch in amd64 arm64; do
              tree={agent}-linux-$arch
              for file in $tree/bin/bilgepump kubectl-$tree/kubectl-bilgepump; do
                install -D <(echo $arch) {work}/{dist}/$file
              done
              deploy/archive {work}/{dist} $tree | gzip -n >{work}/{dist}/$tree.tar.gz
            done
            deploy/pack-release registry.example:5000/team {work}/{dist}"
        ))
    };
    pack("one", "022").ok().says("leaving out the plugin for darwin/arm64");
    pack("two", "077").ok();
    tool(&format!("diff -r {work}/one/release {work}/two/release")).ok();
    tool(&format!("deploy/pack-release https://registry.example {work}/one")).exits(2).says("HOST[:PORT][/PATH]");

    let sh = |line: &str| tool(&format!("cd {work}/one/release; {line}")).ok();
    assert_eq!(sh("sha256sum --check SHA256SUMS").stdout.lines().count() + 1, sh("ls").stdout.lines().count());
    sh(&format!("cat {agent}-manifest.yaml")).says(&format!("\"registry.example:5000/team/bilgepump:{VERSION}\""));
    for arch in ["amd64", "arm64"] {
        sh(&format!("cat kubectl-{agent}-krew.yaml")).says(&format!("kubectl-{agent}-linux-{arch}.tar.gz"));
        sh(&format!("skopeo --override-arch {arch} copy oci-archive:{agent}-image.tar:{VERSION} dir:../{arch}"));
        let blob = |digest: &str| format!("../{arch}/$(jq -r '{digest}[7:]' ../{arch}/manifest.json)");
        assert_eq!(sh(&format!("tar -xOf {} usr/bin/bilgepump", blob(".layers[0].digest"))).stdout.trim(), arch);
        sh(&format!("tar -xOf {} usr/share/doc/bilgepump/THIRD-PARTY-LICENSES", blob(".layers[0].digest")))
            .says("/LICENSE-BoringSSL")
            .says("GNU LESSER GENERAL PUBLIC LICENSE");
        sh(&format!("tar -xOf kubectl-{agent}-linux-{arch}.tar.gz THIRD-PARTY-LICENSES"))
            .says("==== clap-")
            .says("Permission is hereby granted");
        let image = sh(&format!("cat {}", blob(".config.digest"))).json();
        assert_eq!(image["architecture"], arch);
        assert_eq!(image["config"]["Entrypoint"], json!(["/usr/bin/bilgepump"]));
        for (label, value) in [
            ("version", VERSION),
            ("revision", "abc"),
            ("source", "https://git.example/it"),
            ("created", "2023-11-14T22:13:20Z"),
        ] {
            assert_eq!(image["config"]["Labels"][format!("org.opencontainers.image.{label}")], value);
        }

        let sbom = sh(&format!("cat {agent}-linux-{arch}.cdx.json")).json();
        let has = |name: &str| sbom["components"].as_array().unwrap().iter().any(|it: &Value| it["name"] == name);
        assert_eq!(["rustls", "glibc", "proptest", "prost-build"].map(has), [true, true, false, false]);
    }
}
