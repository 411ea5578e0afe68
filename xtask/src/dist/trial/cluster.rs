//! A Kubernetes control plane on loopback, whose only node is the guest. Under emulation it would take many minutes to
//! start, so it runs on this machine. It starts no container here.

use std::fs::{self, File};
use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use serde_json::json;
use tempfile::TempDir;

use crate::shell::{cache, command, output, root, run};
use crate::vm::HOST_IN_GUEST;

const VERSION: &str = "1.34";
const START_TIMEOUT: Duration = Duration::from_secs(900);
/// Where the server writes the certificate that it makes for the name `kubernetes`.
const CERTIFICATE: &str = "apiserver.crt";

/// Returns the folder with Kubernetes' programs and etcd, from conda-forge.
fn programs() -> Result<PathBuf> {
    let folder = cache()?.join(format!("kubernetes{VERSION}"));
    if !folder.join("installed").exists() {
        let mut create = command("micromamba");
        create.args(["create", "-qy", "-c", "conda-forge", "--no-deps", "-p"]).arg(&folder).arg("etcd=3.4");
        run(create.args(["server", "node", "client"].map(|part| format!("kubernetes-{part}={VERSION}"))))?;
        fs::write(folder.join("installed"), "")?;
    }
    Ok(folder.join("bin"))
}

fn free_ports() -> Result<[u16; 3]> {
    let listen = || TcpListener::bind("127.0.0.1:0");
    let listeners = [listen()?, listen()?, listen()?];
    Ok([listeners[0].local_addr()?.port(), listeners[1].local_addr()?.port(), listeners[2].local_addr()?.port()])
}

fn kubeconfig(address: &str, token: &str) -> String {
    let cluster = json!({"server": format!("https://{address}"), "certificate-authority": CERTIFICATE, "tls-server-name": "kubernetes"});
    let config = json!({
        "clusters": [{"name": "trial", "cluster": cluster}],
        "users": [{"name": "trial", "user": {"token": token}}],
        "contexts": [{"name": "trial", "context": {"cluster": "trial", "user": "trial"}}],
        "current-context": "trial",
    });
    config.to_string()
}

/// Its servers end when it is dropped.
pub struct Cluster {
    programs: PathBuf,
    port: u16,
    token: String,
    servers: Vec<Child>,
    state: TempDir,
}

impl Cluster {
    /// Starts it with the DaemonSet and the pods that leak, and puts what its node needs into `inputs`.
    pub fn start(inputs: &Path) -> Result<Self> {
        let [port, etcd_port, etcd_peer_port] = free_ports()?;
        let token = output(command("openssl").args(["rand", "-hex", "16"]))?;
        let mut cluster = Self { programs: programs()?, port, token, servers: Vec::new(), state: tempfile::tempdir()? };
        cluster.start_api_server(etcd_port, etcd_peer_port)?;
        let as_client = "--kubeconfig=kubeconfig --secure-port=0 --leader-elect=false";
        cluster.spawn("kube-controller-manager", &format!("{as_client} --controllers=daemonset-controller"))?;
        cluster.spawn("kube-scheduler", as_client)?;
        cluster.add_workloads()?;
        cluster.equip_node(inputs)?;
        Ok(cluster)
    }

    pub fn port(&self) -> u16 {
        self.port
    }

    fn file(&self, name: &str) -> PathBuf {
        self.state.path().join(name)
    }

    fn spawn(&mut self, program: &str, arguments: &str) -> Result<()> {
        let log = File::create(self.file(&format!("{program}.log")))?;
        let mut server = Command::new(self.programs.join(program));
        server.args(arguments.split_whitespace()).current_dir(&self.state).stdout(log.try_clone()?).stderr(log);
        self.servers.push(server.spawn()?);
        Ok(())
    }

    fn kubectl(&self) -> Command {
        let mut kubectl = command(self.programs.join("kubectl"));
        kubectl.env("KUBECONFIG", self.file("kubeconfig")).env("KUBECACHEDIR", self.file("cache"));
        kubectl
    }

    fn start_api_server(&mut self, etcd_port: u16, etcd_peer_port: u16) -> Result<()> {
        let port = self.port;
        fs::write(self.file("tokens"), format!("{},trial,1,system:masters\n", self.token))?;
        fs::write(self.file("kubeconfig"), kubeconfig(&format!("127.0.0.1:{port}"), &self.token))?;
        run(command("openssl").args(["genrsa", "-out"]).arg(self.file("accounts.key")))?;
        let etcd = format!("http://127.0.0.1:{etcd_port}");
        let peer = format!("http://127.0.0.1:{etcd_peer_port}");
        let etcd_arguments = format!(
            "--listen-client-urls={etcd} --advertise-client-urls={etcd} --listen-peer-urls={peer} \
            --initial-advertise-peer-urls={peer} --initial-cluster=default={peer}"
        );
        self.spawn("etcd", &etcd_arguments)?;
        // The two plugins would wait for controllers that do not run here, and the cache needs a later etcd.
        let arguments = format!(
            "--bind-address=127.0.0.1 --advertise-address=127.0.0.1 --secure-port={port} --cert-dir=. \
            --endpoint-reconciler-type=none --etcd-servers={etcd} --token-auth-file=tokens --anonymous-auth=false \
            --allow-privileged --service-cluster-ip-range=10.96.0.0/24 --service-account-issuer=trial \
            --service-account-key-file=accounts.key --service-account-signing-key-file=accounts.key \
            --disable-admission-plugins=ServiceAccount,TaintNodesByCondition \
            --watch-cache=false --enable-priority-and-fairness=false"
        );
        self.spawn("kube-apiserver", &arguments)?;
        let deadline = Instant::now() + START_TIMEOUT;
        while !self.kubectl().args(["get", "namespace", "default"]).output()?.status.success() {
            let all_run = self.servers.iter_mut().all(|server| matches!(server.try_wait(), Ok(None)));
            let log = fs::read_to_string(self.file("kube-apiserver.log"))?;
            ensure!(all_run && Instant::now() < deadline, "the API server did not start:\n{log}");
            std::thread::sleep(Duration::from_secs(2));
        }
        Ok(())
    }

    /// Of the shipped file, only the image and the agent's settings are changed, as a user would.
    fn add_workloads(&self) -> Result<()> {
        output(self.kubectl().args(["apply", "-f", "packaging/daemonset.yaml", "-f", "tests/packages/pods.yaml"]))?;
        // The guest can reach no registry.
        let container = json!({"name": "agent", "image": "localhost/memsampler:trial", "imagePullPolicy": "Never"});
        let image = json!({"spec": {"template": {"spec": {"containers": [container]}}}});
        output(self.kubectl().args(["patch", "daemonset/memsampler-agent", "--patch", &image.to_string()]))?;
        let settings = json!({"data": {"agent.toml": fs::read_to_string(root().join("tests/packages/agent.toml"))?}});
        output(self.kubectl().args(["patch", "configmap/memsampler-agent", "--patch", &settings.to_string()])).map(drop)
    }

    fn equip_node(&self, inputs: &Path) -> Result<()> {
        let token = &self.token;
        fs::copy(self.programs.join("kubelet"), inputs.join("kubelet"))?;
        fs::copy(self.file(CERTIFICATE), inputs.join(CERTIFICATE))?;
        fs::write(inputs.join("kubeconfig"), kubeconfig(HOST_IN_GUEST, token))?;
        // With these settings, curl lists the pods that leak.
        let settings = [
            "url = https://kubernetes/api/v1/namespaces/shop/pods".to_owned(),
            format!("connect-to = \"::{HOST_IN_GUEST}\""),
            format!("cacert = \"{}\"", inputs.join(CERTIFICATE).display()),
            format!("oauth2-bearer = {token}"),
        ];
        Ok(fs::write(inputs.join("curlrc"), settings.join("\n"))?)
    }

    /// Fails unless Kubernetes, too, says that both pods were OOM-killed, and that the agent never ended.
    pub fn check_pods(&self) -> Result<()> {
        let status = "{.items[*].status.containerStatuses[*]";
        let ask = |namespace: &str, field: &str| {
            output(self.kubectl().args(["get", "pods", "-n", namespace, "-o", &format!("jsonpath={status}.{field}}}")]))
        };
        if ask("shop", "state.terminated.reason")? != "OOMKilled OOMKilled" || ask("default", "restartCount")? != "0" {
            run(self.kubectl().args(["get", "nodes,pods,events", "--all-namespaces"]))?;
            anyhow::bail!("Kubernetes does not show two pods that were OOM-killed, and an agent that ran throughout");
        }
        println!("ok  Kubernetes shows both OOM kills");
        Ok(())
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        for server in &mut self.servers {
            let _ = server.kill();
            let _ = server.wait();
        }
    }
}
