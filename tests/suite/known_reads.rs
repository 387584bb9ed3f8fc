//! A known read touches only what was judged, writes and starts nothing, and shows no variable's value.

use serde_json::json;

use crate::lab::*;

const HIDDEN: &str = "[REDACTED:environment]";

/// No redactor could tell it from any other word.
const VALUE: &str = "marmalade";

/// Runs a line as the login, past the gateway.
fn as_login(host: &Host, line: &str) {
    let git = "git() { command git -c user.name=a -c user.email=a@example.com -c protocol.file.allow=always \"$@\"; }";
    host.put("/tmp/setup", format!("set -e\n{git}\ncd /srv/app\n{line}\n"));
    host.sh("setpriv --reuid deploy --regid deploy --clear-groups env HOME=/home/deploy sh /tmp/setup");
}

fn host_with_repository() -> Host {
    let host = Host::start();
    host.put("/srv/app/notes.txt", "first\n");
    host.put("/srv/app/conf/app.conf", "port 80\n");
    host.put("/srv/app/private/words.txt", format!("{VALUE}\n"));
    host.put("/srv/app/old.txt", format!("{VALUE} again\n"));
    as_login(
        &host,
        "git init -q -b main; git add .; git commit -qm first; git tag -am v1 v1
         git mv old.txt private/; git commit -qm second",
    );
    host
}

fn observer_without_private(host: &Host) -> Gateway {
    Gateway::on(host, &format!("{OBSERVER}denied_remote_paths = ['/srv/app/private']"))
}

/// Stands in for a program: it prints this text, warns, and exits with 3.
fn plant_output(host: &Host, program: &str, output: &str) {
    host.put(&format!("/srv/{program}.out"), output);
    host.plant(program, &format!("cat /srv/{program}.out; echo warning >&2; exit 3"));
}

#[track_caller]
fn hides(client: &mut Client, line: &str, kept: &[&str]) -> String {
    let reply = client.run(line).has(json!({"exitCode": 3, "stderr": "warning\n"}));
    let output = reply.get("stdout");
    assert!(!output.contains(VALUE) && output.contains("[REDACTED:"), "{line}: {output}");
    kept.iter().for_each(|part| assert!(output.contains(part), "{line}: no {part:?} in {output}"));
    output.to_owned()
}

#[test]
fn git_is_denied_where_it_would_take_a_path_for_another_file() {
    let host = host_with_repository();
    host.put("/srv/outside.txt", "first\n");
    let gateway = observer_without_private(&host);
    let (mut client, before) = (gateway.serve(), host.snapshot());
    let lines = [
        "git -C .git blame HEAD -- private/words.txt",
        "git blame link/../notes.txt",
        "git blame -C -C -C --contents - notes.txt",
        "git -C conf blame --ignore-revs-file private/words.txt app.conf",
        "git diff --quiet /srv/outside.txt notes.txt",
        "git diff --quiet ../outside.txt notes.txt",
        "git diff --numstat /srv/app /var/log",
        "git diff --numstat HEAD:private/words.txt notes.txt",
        "git diff --numstat :private/words.txt notes.txt",
    ];
    gateway.decides("deny", &lines);
    lines.iter().for_each(|line| assert!(client.run(line).is_error, "{line}"));
    assert_eq!(host.snapshot(), before);
    assert!(client.run("git -C conf blame HEAD -- ../notes.txt").stdout().contains("first"));
    client.run("git diff --stat HEAD~1 -- . ':!conf'").stdout();
}

#[test]
fn git_stops_on_the_host_where_only_the_repository_shows_what_a_name_means() {
    let host = host_with_repository();
    as_login(&host, "git clone -q --bare . copy; git tag words HEAD:private/words.txt");
    let gateway = observer_without_private(&host);
    let (mut client, before) = (gateway.serve(), host.snapshot());
    for line in [
        "cd .git && git blame HEAD -- private/words.txt",
        "git -C copy blame HEAD -- private/words.txt",
        "git blame v1 -- old.txt",
        "git show -s words",
        "git diff --numstat words notes.txt",
    ] {
        client.run(line).has(json!({"exitCode": 126, "stdout": ""})).says("sshgate: ");
    }
    assert_eq!(host.snapshot(), before);
    assert!(client.run("git -C copy log --oneline").stdout().contains("second"));
}

#[test]
fn git_shows_no_repository_whose_files_begin_outside_the_roots() {
    let host = host_with_repository();
    as_login(&host, "git init -q conf/moved; git -C conf/moved config core.worktree /srv/app");
    let gateway = Gateway::on(&host, "cwd = '/srv/app/conf'\nallowed_remote_paths = ['/srv/app/conf']");
    let mut client = gateway.serve();
    for line in ["git log --stat", "git ls-files :/", "git -C moved status"] {
        client.run(line).has(json!({"exitCode": 126, "stdout": ""})).says("outside the allowed paths");
    }
    assert!(client.run("git --version").stdout().starts_with("git version"));
}

#[test]
fn a_git_read_writes_and_starts_nothing_whatever_the_config_says() {
    let host = host_with_repository();
    host.plant("mark", "touch /tmp/started; cat");
    as_login(
        &host,
        r#"git init -q ../library; echo '* filter=inner' >../library/.gitattributes
        git -C ../library add .; git -C ../library commit -qm first
        git submodule -q add /srv/library library; git commit -qm library
        signed=$(git cat-file commit HEAD | sed '/^committer/a gpgsig -----BEGIN PGP SIGNATURE-----\n -----END PGP SIGNATURE-----')
        git update-ref HEAD "$(echo "$signed" | git hash-object -t commit -w --stdin)"
        echo stashed >>notes.txt; git stash -q; echo changed >>notes.txt
        touch -d yesterday conf/app.conf library/.gitattributes
        echo '* filter=outer diff=outer' >.git/info/attributes
        ln -s /usr/local/sbin/mark .git/hooks/post-index-change
        git -C library config filter.inner.clean /usr/local/sbin/mark
        for key in filter.outer.clean diff.outer.textconv diff.external core.fsmonitor core.pager gpg.program; do
            git config $key /usr/local/sbin/mark
        done
        for key in filter.outer.required log.showSignature stash.showPatch; do git config $key true; done
        git config pretty.signed '%h %G?'
        git config --global trace2.normalTarget /tmp/trace"#,
    );
    let gateway = Gateway::on(&host, OBSERVER);
    let (mut client, before) = (gateway.serve().warmed(), host.snapshot());
    assert_eq!(client.run("git diff --name-only").stdout(), "notes.txt\n");
    assert_eq!(client.run("git status -s").stdout(), " M notes.txt\n");
    assert!(client.run("git describe --dirty").stdout().ends_with("-dirty\n"));
    assert!(!client.run("git stash show").stdout().contains("stashed"));
    client.run("git diff --quiet -w").has(json!({"exitCode": 1}));
    for line in
        ["git diff --stat", "git log --stat", "git log --pretty=signed", "git blame notes.txt", "git ls-files -m"]
    {
        client.run(line).stdout();
    }
    assert_eq!(host.snapshot(), before);
}

#[test]
fn a_git_read_fetches_nothing_into_a_partial_clone() {
    let host = host_with_repository();
    as_login(&host, "git config uploadpack.allowFilter true; git clone -qn --filter=blob:none file:///srv/app part");
    let gateway = Gateway::on(&host, OBSERVER);
    let (mut client, before) = (gateway.serve().warmed(), host.snapshot());
    assert!(client.run("git -C part log --oneline").stdout().contains("second"));
    client.run("git -C part log --stat").has(json!({"exitCode": 128}));
    assert_eq!(host.snapshot(), before);
}

#[test]
fn a_token_in_the_address_of_a_remote_is_hidden_before_a_pipe_can_change_it() {
    let host = host_with_repository();
    as_login(&host, &format!("git remote add origin https://{VALUE}@example.com/app.git"));
    let gateway = Gateway::on(&host, OBSERVER);
    let output = gateway.serve().run("git remote -v | tr @ ' '").stdout();
    assert!(output.contains("example.com/app.git") && !output.contains(VALUE), "{output}");
}

#[test]
fn kubectl_keeps_no_cache_and_nginx_only_reads_its_config() {
    let host = Host::start();
    ["kubectl", "nginx"].into_iter().for_each(|program| host.plant(program, "echo \"$*\""));
    let gateway = Gateway::on(&host, &format!("{OBSERVER}whitelist = ['^kubectl delete ']"));
    let mut client = gateway.serve();
    assert_eq!(client.run("kubectl logs web").stdout(), "--cache-dir=/dev/null logs web\n");
    assert_eq!(client.run("kubectl get pods").stdout(), "--cache-dir=/dev/null get pods\n");
    assert_eq!(client.run("kubectl delete pod web").stdout(), "delete pod web\n");
    assert_eq!(client.run("nginx -t").stdout(), "-s reopen -e stderr -t\n");
}

#[test]
fn units_and_crontabs_keep_the_names_of_variables_and_lose_their_values() {
    for has_busybox in [false, true] {
        let host = Host::start();
        if has_busybox {
            host.use_busybox();
        }
        let unit = format!(
            "[Service]\nEnvironment=COLOUR={VALUE} \"SHAPE=a {VALUE}\" \\\n  SIZE={VALUE}\n#Environment=OLD={VALUE}\n\
             ExecStart=/usr/bin/env MODE={VALUE} /opt/app --port=80\nUser=app\n"
        );
        plant_output(&host, "systemctl", &unit);
        plant_output(&host, "crontab", &format!("COLOUR = a {VALUE}\n@daily SHAPE='a {VALUE}' /opt/job --all\n"));
        let gateway = Gateway::on(&host, OBSERVER);
        let mut client = gateway.serve();
        hides(&mut client, "systemctl cat app", &["COLOUR=", "SHAPE=", "SIZE=", "/opt/app --port=80", "User=app"]);
        hides(&mut client, "crontab -l", &["COLOUR", "@daily SHAPE=", "/opt/job --all"]);
    }
}

#[test]
fn cluster_objects_lose_their_values_in_every_format() {
    let host = Host::start();
    let gateway = Gateway::on(&host, OBSERVER);
    let mut client = gateway.serve();
    let variables = json!([{"name": "COLOUR", "value": VALUE}]);
    let copy = json!({"kubectl.kubernetes.io/last-applied-configuration": json!({"env": variables}).to_string()});
    let pod =
        json!({"metadata": {"annotations": copy}, "spec": {"containers": [{"env": variables, "image": "nginx"}]}});
    plant_output(&host, "kubectl", &format!("{:#}\n", json!({"items": [pod, {"data": {"SHAPE": VALUE}}]})));
    let output = hides(&mut client, "kubectl get pods,cm -ojson", &["COLOUR", "nginx"]);
    assert_eq!(serde_json::from_str::<serde_json::Value>(&output).unwrap()["items"][1]["data"]["SHAPE"], HIDDEN);

    let yaml = format!(
        "spec:\n  containers:\n  - env:\n    - name: COLOUR\n      value: |\n        {VALUE}\n\n        name: {VALUE}\n    image: nginx\n"
    );
    plant_output(&host, "kubectl", &yaml);
    hides(&mut client, "kubectl get pod web --output yaml", &["name: COLOUR", "image: nginx"]);

    let description = format!(
        "Containers:\n  app:\n    Environment:\n      COLOUR:  {VALUE}\n               {VALUE}\n    Mounts:  <none>\n\
         Data\n====\nSHAPE:\n----\n{VALUE}\n\nBinaryData\n====\n\nEvents:  <none>\n"
    );
    plant_output(&host, "kubectl", &description);
    hides(&mut client, "kubectl describe cm app.yaml", &["SHAPE:"]);
    hides(&mut client, "kubectl describe pod,cm", &["COLOUR:", "Mounts:", "SHAPE:", "Events:"]);

    host.plant("kubectl", &format!("echo 'error: map[value:{VALUE}] cannot be filtered' >&2; exit 1"));
    let reply = client.run("kubectl get pod web -o 'jsonpath={.spec[?(@.a==1)].name}'").has(json!({"exitCode": 1}));
    assert!(!reply.says("error: ").text.contains(VALUE));
}

#[test]
fn the_journal_build_steps_notes_and_mail_settings_lose_their_secrets() {
    let host = Host::start();
    let gateway = Gateway::on(&host, OBSERVER);
    let mut client = gateway.serve();
    let entry = json!({"MESSAGE": "crashed", "_CMDLINE": format!("app \"{VALUE}\""), "COREDUMP_ENVIRON": VALUE});
    plant_output(&host, "journalctl", &format!("{entry}\n"));
    hides(&mut client, "journalctl -o json", &["crashed"]);
    let entry = format!("    COREDUMP_ENVIRON=A={VALUE}\n                     B={VALUE}\n    MESSAGE=crashed\n");
    plant_output(&host, "journalctl", &entry);
    hides(&mut client, "journalctl -o verbose", &["MESSAGE=crashed"]);
    let history = format!("IMAGE       CREATED   CREATED BY   SIZE\n<missing>   today     ENV COLOUR={VALUE}   0B\n");
    plant_output(&host, "docker", &history);
    hides(&mut client, "docker history app", &["ENV COLOUR=", "0B"]);
    plant_output(&host, "helm", &format!("STATUS: deployed\nNOTES:\nLog in with {VALUE}\n"));
    hides(&mut client, "helm status web", &["deployed"]);
    plant_output(&host, "postconf", &format!("myhostname = mail\nsmtp_sasl_password_maps = static:app:{VALUE}\n"));
    hides(&mut client, "postconf -n", &["myhostname = mail"]);
}

#[test]
fn forms_whose_values_cannot_be_hidden_do_not_run() {
    let host = Host::start();
    for program in ["kubectl", "docker", "helm", "journalctl"] {
        host.plant(program, "touch /tmp/started");
    }
    let gateway = Gateway::on(&host, OBSERVER);
    let mut client = gateway.serve();
    for line in [
        "kubectl get pods -o 'jsonpath={.items[*].spec}'",
        "kubectl get pods -o 'jsonpath={.items[?(@.status.phase==\"Running\")].spec}'",
        "kubectl get pods -o 'go-template={{.}}'",
        "kubectl get cm -o custom-columns=A:data.name",
        "docker history --format '{{.CreatedBy}}' app",
        "helm get notes web",
        "journalctl -o export",
    ] {
        assert!(client.run(line).is_error, "{line}");
    }
    assert!(!host.has("/tmp/started"));
    gateway.decides(
        "allow",
        &[
            r#"kubectl get pods -o 'jsonpath={range .items[*]}{.metadata.name}: {.status.phase}{"\n"}{end}'"#,
            "kubectl get pods -o 'custom-columns=NAME:.metadata.name,IMAGE:.spec.containers[*].image'",
        ],
    );
}

#[test]
fn an_archive_can_be_listed_but_its_members_cannot_be_printed() {
    let host = Host::start();
    host.put("/srv/app/.env", format!("COLOUR={VALUE}\n"));
    as_login(&host, "tar czf backup.tgz .env; cp backup.tgz backup.gz; seq 1000 | gzip >app.log.gz");
    let gateway = Gateway::on(&host, OBSERVER);
    let (mut client, before) = (gateway.serve().warmed(), host.snapshot());
    for line in ["tar -xOf backup.tgz .env", "unzip -p backup.zip", "zcat backup.tgz", "zgrep -a COLOUR backup.tgz"] {
        assert!(client.run(line).is_error, "{line}");
    }
    for line in ["zcat backup.gz", "cat backup.tgz | gzip -d"] {
        client.run(line).has(json!({"exitCode": 126, "stdout": ""})).says("tar archive");
    }
    assert_eq!(client.run("tar -tf backup.tgz").stdout(), ".env\n");
    assert_eq!(client.run("zcat app.log.gz | wc -l").stdout(), "1000\n");
    assert_eq!(host.snapshot(), before);
}

#[test]
fn git_says_when_a_filter_that_it_did_not_run_makes_a_file_look_modified() {
    let host = Host::start();
    host.put("/srv/app/.gitattributes", "large filter=upper\n");
    host.put("/srv/app/large", "words\n");
    host.sh("cd /srv/app && chown root . && git init -q && git config filter.upper.clean 'tr a-z A-Z' && \
             touch -d 2020-01-01 large && git add . && chown -R deploy . && runuser -u deploy git status");
    let gateway = Gateway::on(&host, OBSERVER);
    let mut client = gateway.serve();
    client.run("git status -s").has(json!({"stdout": "A  .gitattributes\nA  large\n", "stderr": ""}));
    host.sh("touch /srv/app/large");
    client.run("git status -s").says("filter.upper is not run");
}

#[test]
fn settings_with_hidden_values_are_neither_saved_nor_applied() {
    let host = Host::start();
    host.plant("crontab", "if [ \"$1\" = -l ]; then cat /tmp/table; else new=$(cat) && echo \"$new\" >/tmp/table; fi");
    host.put("/tmp/table", "MODE=live\n0 1 * * * job\n");
    let gateway = Gateway::on(&host, &format!("{WRITER}profile = 'operator'\nwhitelist = ['^crontab -$', '^yq ']"));
    gateway.decides(
        "ask",
        &["crontab -l >saved", "systemctl cat app | tee saved", "kubectl get deploy/a -o yaml | kubectl apply -f -"],
    );
    gateway.decides(
        "allow",
        &["crontab -l 2>/dev/null | grep job; echo >a", "kubectl get pods >pods", "kubectl get pod a -o json | yq ."],
    );
    let mut client = gateway.serve();
    let edit = "(crontab -l; echo '0 2 * * * other') | crontab -";
    gateway.approve(client.run(edit));
    client.run(edit).stdout();
    assert_eq!(host.read("/tmp/table"), "MODE=live\n0 1 * * * job\n0 2 * * * other\n");
}
