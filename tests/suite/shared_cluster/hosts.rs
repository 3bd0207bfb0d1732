//! Any host that kubelet accepts, the agent accepts.

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};

use serde_json::{Value, json};

use crate::support::node::Node;
use crate::support::pods::*;
use crate::support::process::{in_network, product, run};
use crate::support::shared::Case;
use crate::support::until;
use crate::support::{doctor, etcd, eventually};

const KUBECONFIG: &str = "/etc/kubernetes/kubelet.conf";
const SERVER: &str = "server: 'https://10.99.0.1', certificate-authority: pki/ca.crt";

fn kubeconfig(cluster: &str, user: &str) -> String {
    format!(
        "apiVersion: v1\nkind: Config\ncurrent-context: c\ncontexts: [{{name: c, context: {{cluster: c, user: c}}}}]\n\
         clusters: [{{name: c, cluster: {{{cluster}}}}}]\nusers: [{{name: c, user: {{{user}}}}}]\n"
    )
}

/// Makes `pki/NAME.pem` with kubelet's certificate and its key, and returns a kubeconfig's words for it.
fn certify(node: &Node, name: &str, make_key: &str, version: u8) -> String {
    let extensions = if version == 3 { "-extfile <(echo extendedKeyUsage=clientAuth)" } else { "" };
    let text = node.sh(&format!(
        "cd /etc/kubernetes/pki; openssl {make_key} >key
         openssl req -new -key key -subj /O=system:nodes/CN=system:node:n1 |
           openssl x509 -req -CA ca.crt -CAkey ca.key {extensions} >{name}.pem
         cat key >>{name}.pem; openssl x509 -text -noout -in {name}.pem"
    ));
    assert!(text.contains(&format!("Version: {version}")), "{text}");
    format!("client-certificate: pki/{name}.pem, client-key: pki/{name}.pem")
}

/// An HTTP and SOCKS5 proxy in the node's network. It alone knows `api.test`, and it wants the login `me:p@ss`.
fn start_proxy(node: &Node) -> u16 {
    fn bytes(client: &mut TcpStream, count: usize) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; count];
        client.read_exact(&mut bytes).map(|()| bytes)
    }
    fn counted(client: &mut TcpStream) -> io::Result<Vec<u8>> {
        let count = bytes(client, 1)?[0];
        bytes(client, count.into())
    }
    fn admits(client: &mut TcpStream) -> io::Result<bool> {
        let mut head = bytes(client, 1)?;
        if head == [5] {
            counted(client)?;
            client.write_all(&[5, 2])?;
            let login = [bytes(client, 1)?, counted(client)?, counted(client)?].concat();
            client.write_all(&[1, 0])?;
            let request = [bytes(client, 4)?, counted(client)?, bytes(client, 2)?].concat();
            client.write_all(&[5, 0, 0, 1, 0, 0, 0, 0, 0, 0])?;
            return Ok(login == b"\x01mep@ss" && request.ends_with(b"api.test\x01\xbb"));
        }
        while !head.ends_with(b"\r\n\r\n") {
            head.extend(bytes(client, 1)?);
        }
        client.write_all(b"HTTP/1.1 200 OK\r\n\r\n")?;
        let head = String::from_utf8_lossy(&head);
        Ok(head.starts_with("CONNECT api.test:443 ") && head.contains("Basic bWU6cEBzcw=="))
    }
    let network = Some(node.pid);
    let listener = in_network(network, || TcpListener::bind("127.0.0.1:0").unwrap());
    let port = listener.local_addr().unwrap().port();
    std::thread::spawn(move || {
        for mut client in listener.incoming().flatten() {
            if admits(&mut client).unwrap_or(false) {
                let server = in_network(network, || TcpStream::connect("10.99.0.1:443").unwrap());
                for (mut from, mut to) in [(client.try_clone().unwrap(), server.try_clone().unwrap()), (server, client)]
                {
                    std::thread::spawn(move || (io::copy(&mut from, &mut to), to.shutdown(Shutdown::Both)));
                }
            }
        }
    });
    port
}

/// Why the agent cannot list this node's pods. The proxy in its environment is not to be used.
fn api_problem(node: &Node, flags: &str) -> Option<String> {
    let mut status = node.command(product());
    status.env("HTTPS_PROXY", "http://127.0.0.1:1").env("NO_PROXY", "*");
    run(status.args(["status", "-o", "json"]).args(flags.split_whitespace())).json()["no_proof"]
        .as_str()
        .map(Into::into)
}

#[test]
#[ignore = "real node"]
fn every_form_of_credentials_that_kubelet_takes_reaches_the_api_server() {
    let cluster = Case::begin("credentials");
    cluster.create(&[task("done", "true")]);
    cluster.await_dead("done");
    assert_eq!(
        api_problem(&cluster, "--node-name n2").is_some_and(|why| why.contains("403")),
        cluster.confines_kubelet()
    );

    let ec = "genpkey -algorithm ec -pkeyopt ec_paramgen_curve:P-256";
    let (v1, v3) = (certify(&cluster, "v1", ec, 1), certify(&cluster, "v3", ec, 3));
    let token = cluster.sh("grep system:node: /etc/kubernetes/pki/tokens.csv | cut -d, -f1 | tee /run/token");
    let wrapped = cluster.sh("base64 /etc/kubernetes/pki/v3.pem").replace('\n', "\\n");
    cluster.sh("cd /etc/kubernetes/pki; { cat v3.pem; openssl pkey -in v3.pem -pubout; } >public.pem");
    let port = start_proxy(&cluster);
    let proxied = |scheme: &str| {
        let server = "server: 'https://api.test', certificate-authority: pki/ca.crt";
        kubeconfig(&format!("{server}, proxy-url: '{scheme}://me:p%40ss@127.0.0.1:{port}'"), &v3)
    };
    let user = |user: &str| kubeconfig(SERVER, user);
    let forms = [
        ("X.509 v3", user(&v3)),
        ("X.509 v1", user(&v1)),
        ("v1 with PKCS #1", user(&certify(&cluster, "rsa", "genrsa -traditional 2048", 1))),
        ("v1 with EC PARAMETERS", user(&certify(&cluster, "sec1", "ecparam -genkey -name secp384r1", 1))),
        ("v1 with Ed25519", user(&certify(&cluster, "ed", "genpkey -algorithm ed25519", 1))),
        ("a public key in the PEM", user(&v3.replace("v3", "public"))),
        ("wrapped base64", user(&format!(r#"client-certificate-data: "{wrapped}", client-key-data: "{wrapped}""#))),
        ("empty values", kubeconfig(&format!("{SERVER}, certificate-authority-data: ''"), &format!("{v3}, token: ''"))),
        ("a key given twice", user(&format!("token: old, token: '{}'", token.trim()))),
        ("a token file beside a token", user("token: old, tokenFile: /run/token")),
        ("an HTTP proxy", proxied("http")),
        ("a SOCKS proxy", proxied("socks5")),
    ];
    let mut failed = Vec::new();
    let mut check = |form: &str, flags| failed.extend(api_problem(&cluster, flags).map(|why| format!("{form}: {why}")));
    for (form, text) in forms {
        cluster.write("/etc/kubernetes/form.conf", &text);
        // kubectl reads a kubeconfig with the same code as kubelet.
        cluster.sh("kubectl --kubeconfig /etc/kubernetes/form.conf get node n1");
        check(form, "--kubeconfig /etc/kubernetes/form.conf");
    }

    // A kubelet that renews its certificate no longer uses the one in its kubeconfig.
    cluster.sh("cd /etc/kubernetes/pki; cp v1.pem /var/lib/kubelet/pki/kubelet-client-current.pem
         openssl req -new -key v3.pem -subj /O=system:nodes/CN=system:node:n1 |
           openssl x509 -req -CA ca.crt -CAkey ca.key -days -1 >expired.pem
         openssl pkey -in v3.pem >>expired.pem");
    cluster.write(KUBECONFIG, &user(&v3.replace("v3", "expired")));
    cluster.configure_kubelet("rotateCertificates: true");
    cluster.restart_kubelet();
    check("a renewed certificate", "");

    cluster.stop("kubelet");
    cluster.write(KUBECONFIG, &user(&v3));
    cluster.sh("hostname another");
    check("the node's name, with kubelet stopped", "");
    assert!(failed.is_empty(), "{failed:#?}");

    cluster.write(KUBECONFIG, &user("client-certificate: /dev/zero, client-key: /dev/zero"));
    assert!(api_problem(&cluster, "").unwrap().contains("larger than 4 MiB"));
}

#[test]
#[ignore = "real node"]
fn kubelet_s_config_means_to_the_agent_what_it_means_to_kubelet() {
    const FILE: &str = "/var/lib/kubelet/config.yaml";
    let cluster = Case::begin("kubelet-config");
    cluster.start_service("etcd", &etcd::command(3379));
    cluster.pid_on(3379);
    let yaml = cluster.read(FILE);
    let running = || -> Value {
        eventually("kubelet answers", || cluster.get("/api/v1/nodes/n1/proxy/configz").get("kubeletconfig").cloned())
    };
    let mut base = running();
    base.as_object_mut().unwrap().retain(|key, _| yaml.contains(&format!("\n{key}:")));
    let json = |more: &str| {
        let head = r#""kind": "KubeletConfiguration", "apiVersion": "kubelet.config.k8s.io/v1beta1""#;
        format!("{{{head}, {}, {more}}}", base.to_string().strip_prefix('{').unwrap().strip_suffix('}').unwrap())
    };
    let twice = "reservedSystemCPUs: '0'\nreservedSystemCPUs: '1'";
    let json_twice = r#""reservedSystemCPUs": "1", "reservedSystemCPUs": "0", "featureGates": {"AllAlpha": false}"#;
    let both_gates = json!({"KubeletInUserNamespace": true, "AllAlpha": false});
    let forms: [(&str, String, &str, &[&str], bool); 5] = [
        ("twice in YAML", format!("{yaml}{twice}"), "featureGates: {AllAlpha: false}", &[], true),
        ("twice in JSON", json(json_twice), "", &[], true),
        ("a second document", format!("{yaml}reservedSystemCPUs: '1'\n---\nreservedSystemCPUs: '0'"), "", &[], false),
        ("a drop-in's spelling", yaml.clone(), "reservedSystemCpus: '0'", &[], false),
        ("a flag with an underscore", yaml.clone(), "reservedSystemCPUs: '0'", &["--reserved_cpus=1"], false),
    ];
    let mut failed = Vec::new();
    for (form, file, drop_in, flags, merges_gates) in forms {
        cluster.write(FILE, &file);
        cluster.configure_kubelet(drop_in);
        cluster.start("kubelet", flags);
        let (kubelets, ours) = (running(), cluster.bilgepump("pin --cpus reserved -o json").json());
        assert_eq!(kubelets["featureGates"] == both_gates, merges_gates, "{form}");
        if ours["wanted"] != kubelets["reservedSystemCPUs"] || ours["state"] != "pinned" {
            failed.push(format!("{form}: kubelet has {}, and we {ours}", kubelets["reservedSystemCPUs"]));
        }
    }
    assert!(failed.is_empty(), "{failed:#?}");
}

#[test]
#[ignore = "real node"]
fn a_tenant_s_process_named_kubelet_is_not_believed() {
    let cluster = Case::begin("impostor");
    let mut impostor = task(
        "impostor",
        "printf '#!/bin/sh\\nsleep 9999\\n' >/kubelet; chmod +x /kubelet; /kubelet --kubeconfig=/absent",
    );
    impostor["spec"]["hostPID"] = true.into();
    cluster.create(&[impostor]);
    until("it runs", || cluster.sh("cat /proc/[0-9]*/comm 2>/dev/null | grep -c kubelet || true").trim() == "2");
    cluster.stop("kubelet");
    cluster.bilgepump("sweep").ok();
}

#[test]
#[ignore = "real node"]
fn an_api_server_is_reached_by_name_past_a_dead_address_and_a_proxy_and_its_certificate_is_checked() {
    let cluster = Case::begin("names");
    cluster.sh(
        "printf '10.99.0.2 api.test\\n10.99.0.1 api.test other.test\\n' >/etc/hosts; echo 'multi on' >/etc/host.conf",
    );
    let sweep = |name: &str| {
        let kubeconfig = cluster.read("/etc/kubernetes/kubelet.conf").replace("10.99.0.1", name);
        cluster.write("/etc/kubernetes/named.conf", &kubeconfig);
        let mut command = cluster.command(product());
        run(command.env("HTTPS_PROXY", "http://127.0.0.1:1").args(["sweep", "--kubeconfig=/etc/kubernetes/named.conf"]))
    };
    sweep("api.test").ok();
    sweep("other.test").exits(1).says("certificate");
    sweep("absent.test").exits(1).says("cannot resolve absent.test");
}

#[test]
#[ignore = "real node"]
fn doctor_gives_the_file_and_the_date_of_a_client_certificate_that_has_expired() {
    let cluster = Case::begin("expired");
    let user = certify(&cluster, "old", "genpkey -algorithm ed25519", 3);
    cluster.write(KUBECONFIG, &kubeconfig(SERVER, &user));
    assert!(!cluster.bilgepump("doctor").says("api_ok").stdout.contains("certificate_expired"));
    let date = cluster.sh("cd /etc/kubernetes/pki; openssl req -new -key key -subj /O=system:nodes/CN=system:node:n1 |
           openssl x509 -req -CA ca.crt -CAkey ca.key -days -1 | cat - key >old.pem
         openssl x509 -in old.pem -noout -enddate -dateopt iso_8601 | cut -d= -f2 | tr ' ' T");
    let doctor = cluster.bilgepump("doctor").exits(1).says("certificate_expired").says("401");
    let said = doctor.says(&format!("/etc/kubernetes/pki/old.pem: this client certificate expired at {}", date.trim()));
    assert!(!said.stdout.contains("must list and watch"));
}

/// K3s is not run. This is the real kubelet, under k3s's name and with its files where `--data-dir` would put them.
#[test]
#[ignore = "real node"]
fn a_kubelet_inside_k3s_is_found_with_its_credentials_its_thresholds_and_its_logs() {
    const DATA: &str = "/run/shared/k3s";
    let cluster = Case::begin("k3s");
    cluster.stop("kubelet");
    cluster.sh(&format!(
        "mkdir -p {DATA}/{{data/1a2b/bin,agent/etc/kubelet.conf.d,logs}}; cd {DATA}; mount -t tmpfs -o size=100M tmpfs logs
         cp $(command -v kubelet) data/1a2b/bin/k3s-server
         mv {KUBECONFIG} agent/kubelet.kubeconfig; ln -s /etc/kubernetes/pki agent
         mv /var/lib/kubelet/config.yaml agent/etc/kubelet.conf.d/00-k3s-defaults.conf
         sed -i 's|^evictionHard.*|evictionHard: {{nodefs.available: 5%}}\\npodLogsDir: {DATA}/logs|' agent/etc/kubelet.conf.d/*"
    ));
    let flags = format!("--config-dir {DATA}/agent/etc/kubelet.conf.d --kubeconfig {DATA}/agent/kubelet.kubeconfig");
    cluster.start(
        "k3s",
        &["bash", "-c", &format!("exec -a kubelet {DATA}/data/1a2b/bin/k3s-server {flags} --node-ip 10.99.0.1")],
    );
    cluster.create(&[task("done", "echo it ran")]);
    cluster.await_dead("done");
    cluster.bilgepump("sweep --retention 0s").ok().says("Removed 1 pod");
    assert_eq!(cluster.bilgepump("logs k3s/done").ok().stdout, "it ran\n");
    let root = format!("--set kubelet.root_dir={DATA}/logs");
    assert!(doctor::expect(&cluster, &root, &["log_disk_ok"]).contains("below 7% free"));

    // Any of these may be a starting pod's, for as long as kubelet runs.
    cluster.sh("cd /var/lib/cni/networks/pods; for n in {1..9}; do echo lost-$n >10.98.9.$n; done");
    let stale = doctor::finding(&cluster, "pod_addresses_stale");
    assert!(stale["items"].is_null() && stale["remedy"].to_string().contains("Stop kubelet"), "{stale}");
    let said = cluster.bilgepump("doctor").stdout;
    assert!(!said.contains("on the host"), "{said}");
    cluster.stop("k3s");
    cluster.sh(&format!("rm /var/lib/cni/networks/pods/10.98.9.*; umount -l {DATA}/logs"));
}
