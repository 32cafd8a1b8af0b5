//! Getting in, and what is said when that fails.

use super::shared;
use crate::support::pool::{Ran, User};
use crate::support::{assert_has, eventually};

fn with(user: &User, variable: (&str, &str), arguments: &str) -> Ran {
    user.command(arguments).env(variable.0, variable.1).output().unwrap().into()
}

#[test]
fn each_way_of_failing_to_log_in_has_its_own_message() {
    let (cluster, _turn) = shared();
    let (user, kdc) = (User::new(Some(cluster)), cluster.folder.join("kdc").display().to_string());
    let fails = |variable, flags: &str| with(&user, variable, &format!("pool start {flags}")).error();
    let no_ticket = ("KRB5CCNAME", "FILE:cache");
    assert_has(&fails(no_ticket, ""), "you have no Kerberos ticket");

    user.shell(&format!("KRB5_CONFIG={kdc}/krb5.conf kinit -c cache -l 2s -kt {kdc}/alice.keytab alice"));
    let expired =
        eventually("the ticket expires", || Some(with(&user, no_ticket, "pool list")).filter(|it| it.code != 0));
    assert_has(&expired.error(), "your Kerberos ticket has expired");

    let keytab =
        |file: &str, principal| format!("-D mitten.security.keytab={file} -D mitten.security.principal={principal}");
    user.shell(&format!(
        "printf 'addent -password -p ghost -k 1 -e aes256-cts\\nword\\nwkt ghost.keytab\\n' | KRB5_CONFIG={kdc}/krb5.conf ktutil"
    ));
    assert_has(&fails(no_ticket, &keytab("ghost.keytab", "ghost")), "the KDC does not know the principal");
    assert_has(&fails(no_ticket, &keytab("ghost.keytab", "alice")), "the keytab does not log its principal in");
    assert_has(
        &fails(no_ticket, &keytab("nowhere", "alice")),
        "cannot read nowhere, which mitten.security.keytab names",
    );

    user.write("broken/libgssapi_krb5.so.2", "");
    assert_has(&fails(("LD_LIBRARY_PATH", "broken"), ""), "MIT Kerberos cannot be loaded");
    with(&user, ("LD_LIBRARY_PATH", "broken"), "config check").ok();
}

#[test]
fn a_certificate_that_no_known_authority_vouches_for_is_refused() {
    let (cluster, _turn) = shared();
    let user = User::new(Some(cluster));
    user.shell(&format!("mkdir hadoop; cp {}/conf/*-site.xml hadoop", cluster.folder.display()));
    let mut list = user.command("pool list");
    let refused = Ran::from(list.env("HADOOP_CONF_DIR", "hadoop").output().unwrap()).error();
    assert_has(&refused, "invalid peer certificate: UnknownIssuer");
    Ran::from(list.env("SSL_CERT_FILE", cluster.folder.join("tls/ca.pem")).output().unwrap()).ok();
}
