//! Infrastructure labels, from what the host and the process show. No server is asked.

use std::io::Read;
use std::path::Path;

use memsampler_analysis::printable;
use memsampler_process::Process;
use memsampler_recording::schema::Label;

/// The kubelet keeps a folder `NAMESPACE_POD_UID` here for each pod.
const POD_LOGS: &str = "/var/log/pods";
const NAMESPACE_FILE: &str = "/var/run/secrets/kubernetes.io/serviceaccount/namespace";
/// The limit on a value's length, which is needed because the process chooses some of the values.
const MAX_CHARACTERS: usize = 256;

/// What `/proc/PID/cgroup` says.
#[derive(Debug, Default, PartialEq)]
struct Membership<'a> {
    cgroup: &'a str,
    container: Option<&'a str>,
    pod_uid: Option<String>,
    unit: Option<&'a str>,
}

fn pod_uid(group: &str) -> Option<String> {
    // systemd's driver writes kubepods-burstable-pod1_2.slice for what the other calls pod1-2.
    // Where only the kubelet uses that driver, containerd's group is named SLICE:cri-containerd:ID.
    let slice = group.split(':').next()?;
    let uid = slice.trim_end_matches(".slice").rsplit_once("pod")?.1.replace('_', "-");
    (uid.len() >= 32 && uid.chars().all(|c| c.is_ascii_hexdigit() || c == '-')).then_some(uid)
}

impl<'a> Membership<'a> {
    fn of(listing: &'a str) -> Self {
        let mut groups: Vec<_> = listing.lines().filter_map(|line| line.split_once(':')?.1.split_once(':')).collect();
        // The group that accounts for its memory comes first.
        groups.sort_by_key(|(kinds, path)| {
            (*path == "/", !kinds.split(',').any(|kind| kind == "memory"), !kinds.is_empty())
        });
        let innermost = || groups.iter().flat_map(|(_, path)| path.rsplit('/'));
        // Podman's monitor lives in a cgroup that is named for the container too.
        let own = innermost().filter(|group| !group.contains("conmon"));
        Self {
            cgroup: groups.first().map_or("", |group| group.1),
            container: own
                .flat_map(|group| group.split(|c: char| !c.is_ascii_hexdigit()))
                .find(|word| word.len() == 64),
            pod_uid: innermost().find_map(pod_uid),
            unit: innermost().find(|group| group.ends_with(".service") || group.ends_with(".scope")),
        }
    }
}

/// Returns the pod's namespace and its name.
fn pod_in_logs(logs: &Path, uid: &str) -> Option<(String, String)> {
    std::fs::read_dir(logs).ok()?.flatten().find_map(|entry| {
        let name = entry.file_name();
        let (namespace, pod) = name.to_str()?.strip_suffix(uid)?.strip_suffix('_')?.split_once('_')?;
        Some((namespace.to_owned(), pod.to_owned()))
    })
}

fn namespace_of(process: &Process) -> Option<String> {
    std::io::read_to_string(process.open_file(Path::new(NAMESPACE_FILE)).ok()?.take(64)).ok()
}

/// Returns a process's labels. Those in `given` replace those that are found. `application` and `name` are the
/// fallbacks for the service's name.
pub(super) fn of(
    process: &Process,
    application: Option<&str>,
    name: &str,
    runtime: &str,
    given: &[Label],
) -> Vec<Label> {
    let listing = process.read_proc("cgroup").unwrap_or_default();
    let environment = process.environment();
    let membership = Membership::of(&listing);
    let environment = environment.unwrap_or_default();
    let variable =
        |key| environment.iter().find(|pair| pair.0 == key && !pair.1.is_empty()).map(|pair| pair.1.as_str());
    let (namespace, pod) = membership.pod_uid.as_deref().map_or_else(Default::default, |uid| {
        let from_process =
            || (namespace_of(process).unwrap_or_default(), variable("HOSTNAME").unwrap_or(uid).to_owned());
        pod_in_logs(Path::new(POD_LOGS), uid).unwrap_or_else(from_process)
    });
    let attributes = variable("OTEL_RESOURCE_ATTRIBUTES").unwrap_or_default();
    let service = variable("OTEL_SERVICE_NAME")
        .or_else(|| attributes.split(',').find_map(|pair| pair.trim().strip_prefix("service.name=")))
        .or(application)
        .or(membership.unit.and_then(|unit| unit.strip_suffix(".service")).filter(|_| membership.container.is_none()));
    let system = rustix::system::uname();
    let found = [
        ("host", &*system.nodename().to_string_lossy()),
        ("cgroup", membership.cgroup),
        ("container", membership.container.unwrap_or_default()),
        ("pod", &pod),
        ("namespace", &namespace),
        ("systemd_unit", membership.unit.unwrap_or_default()),
        ("service", service.unwrap_or(name)),
        ("runtime", runtime),
    ]
    .map(|(key, text)| Label::new(key, printable(text.trim()).chars().take(MAX_CHARACTERS).collect::<String>()));
    let kept = found.into_iter().filter(|label| given.iter().all(|other| other.key != label.key));
    kept.chain(given.iter().cloned()).filter(|label| !label.text.is_empty()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    const UID: &str = "0f3b2c1d-aaaa-4bbb-8ccc-0123456789ab";

    #[test]
    fn reads_the_cgroups_of_kubernetes_docker_and_systemd() {
        let id = "4f5c9a1b".repeat(8);
        let slice = UID.replace('-', "_");
        for listing in [
            format!(
                "0::/kubepods.slice/kubepods-burstable.slice/kubepods-burstable-pod{slice}.slice/cri-containerd-{id}.scope"
            ),
            format!("5:cpu:/\n4:memory:/kubepods/besteffort/pod{UID}/{id}\n0::/"),
        ] {
            let membership = Membership::of(&listing);
            assert_eq!((membership.container, membership.pod_uid.as_deref()), (Some(&*id), Some(UID)));
            assert!(membership.cgroup.starts_with("/kubepods"));
        }
        assert_eq!(Membership::of(&format!("0::/machine.slice/libpod-conmon-{id}.scope")).container, None);
        let expected = Membership { cgroup: "/system.slice", unit: Some("shop.service"), ..Membership::default() };
        assert_eq!(Membership::of("4:memory:/system.slice\n1:name=systemd:/system.slice/shop.service\n0::/"), expected);
    }

    #[test]
    fn reads_a_slice_and_a_container_that_are_joined_by_colons() {
        let id = "4f5c9a1b".repeat(8);
        let group = format!("kubepods-burstable-pod{}.slice:cri-containerd:{id}", UID.replace('-', "_"));
        for (prefix, parent) in [("0::", "/system.slice"), ("4:memory:", "/system.slice/containerd.service")] {
            let listing = format!("{prefix}{parent}/{group}");
            let membership = Membership::of(&listing);
            assert_eq!((membership.container, membership.pod_uid.as_deref()), (Some(&*id), Some(UID)));
            assert_eq!(membership.cgroup, format!("{parent}/{group}"));
        }
    }

    #[test]
    fn finds_a_pod_among_the_kubelets_logs() {
        let logs = tempfile::tempdir().unwrap();
        for name in ["other_web-0_1234".to_owned(), format!("prod_shop-7d9f-x2_{UID}")] {
            std::fs::create_dir(logs.path().join(name)).unwrap();
        }
        assert_eq!(pod_in_logs(logs.path(), UID), Some(("prod".into(), "shop-7d9f-x2".into())));
    }
}
