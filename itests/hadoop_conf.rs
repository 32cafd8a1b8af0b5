//! Mitten against Hadoop's own `Configuration` class: on every file that Hadoop accepts, they agree.
//!
//! `MITTEN_SAMPLES=DIR` adds the files in the folders below `DIR`.

use std::collections::BTreeSet;
use std::process::Command;

use fastrand::Rng;
use serde_json::Value;

use crate::support::pool::{Ran, User};
use crate::support::project_file;

const ENV: [(&str, &str); 2] = [("FULL", "full"), ("EMPTY", "")];
const XI: &str = "xmlns:xi='http://www.w3.org/2001/XInclude'";

fn property(name: &str, value: &str) -> String {
    format!("<property><name>{name}</name><value>{value}</value></property>")
}

fn written_cases() -> Vec<Vec<u8>> {
    let chain = |links: usize| {
        (0..links).map(|link| property(&format!("k{link}"), &format!("${{k{}}}", link + 1))).collect::<String>()
            + &property(&format!("k{links}"), "end")
    };
    let bodies = [
        "<property name='a' value='1' final='true'/><property name='a' value='2'/><property name='b' \
         value=''/>"
            .to_owned(),
        "<property name='a' value='1'><value>2</value></property><property><value>3</value><name>b</name>\
         </property>"
            .into(),
        "<property><name>a</name><value>1</value><value>2</value></property><property><name>x</name>\
         <name>b</name><value>3</value></property>"
            .into(),
        "<property><name>a</name><value>1</value><description>or <value>2</value></description></property>".into(),
        "<property><name>a</name><value>1<!-- c -->2<![CDATA[<&>]]>&#x41;&amp;<?pi x?>\r\n3</value></property>".into(),
        "<property><name>a</name><value>x<b>y</b>z</value></property>".into(),
        "stray<wrapper><configuration><property><name>a</name><value>1</value></property></configuration>\
         </wrapper>"
            .into(),
        "<proprety><name>a</name><value>1</value></proprety><property><value>2</value></property><Property>\
         <name>b</name><value>3</value></Property>"
            .into(),
        "<property><name>a</name><value>1</value><property><name>b</name><value>2</value></property></property>".into(),
        "<property><name>a</name><value>1</value><final> true</final></property><property><name>a</name>\
         <value>2</value></property>"
            .into(),
        "<h:property xmlns:h='urn:h'><h:name>a</h:name><h:value>1</h:value></h:property>".into(),
        property("fs.default.name", "old")
            + &property("a", "${fs.defaultFS}")
            + &property("topology.script.file.name", "s"),
        property("fs.default.name", "old") + &property("fs.defaultFS", "new") + &property("a", "${fs.default.name}"),
        property("fs.defaultFS", "new") + &property("fs.default.name", "old"),
        property("a", "${user.name} ${java.io.tmpdir}")
            + &property("user.name", "shadowed")
            + &property("${a}", "name"),
        ["dfs.df.interval", "dfs.umaskmode", "dfs.nfs.exports.allowed.hosts", "hadoop.configured.node.mapping"]
            .map(|old| property(old, "old"))
            .concat(),
        chain(19),
        chain(20),
        format!(
            "{}<xi:include {XI} href='sub/one.xml'/>{}",
            property("a", "before") + &property("c", "before"),
            property("b", "after")
        ),
        format!(
            "<xi:include {XI} href='missing.xml'><xi:fallback>{}</xi:fallback></xi:include>",
            property("a", "fallback")
        ),
        format!(
            "<xi:include {XI} href='bare.xml' xpointer='x'><xi:fallback>{}</xi:fallback></xi:include>",
            property("d", "unused")
        ),
        "<include href='missing.xml'><fallback/></include>".into(),
    ];
    let mut cases = Vec::from_iter(bodies.map(|body| format!("<configuration>{body}</configuration>").into_bytes()));
    let declared = |encoding: &str| {
        format!(
            "<?xml version='1.0' encoding='{encoding}'?><?xml-stylesheet href='c.xsl'?><any>{}</any>",
            property("a", "é")
        )
    };
    cases.extend([
        format!(
            "<!DOCTYPE c [<!ENTITY e 'one'><!ENTITY p '{}'>]><c>{}&p;</c>",
            property("b", "&e;"),
            property("a", "&e; two")
        )
        .into(),
        format!("\u{feff}{}", declared("UTF-8")).into(),
        encoding_rs::GBK.encode(&declared("GBK")).0.into(),
        encoding_rs::WINDOWS_1252.encode(&declared("ISO-8859-1")).0.into(),
        format!("\u{feff}{}", declared("UTF-16")).encode_utf16().flat_map(u16::to_le_bytes).collect(),
        declared("UTF-16BE").encode_utf16().flat_map(u16::to_be_bytes).collect(),
        declared("UTF-16LE").encode_utf16().flat_map(u16::to_le_bytes).collect(),
    ]);
    cases
}

fn random_file(rng: &mut Rng) -> Vec<u8> {
    const PIECES: [&str; 20] = [
        "x",
        " ",
        "b",
        "\n",
        "$",
        "{",
        "}",
        "${",
        "${a}",
        "${b}",
        "${c}",
        "${d}",
        "${${a}}",
        "${unknown}",
        "${env.FULL}",
        "${env.EMPTY:-c}",
        "${env.EMPTY-c}",
        "${env.UNSET-${b}}",
        "${env.UNSET:-a b}",
        "${env.UNSET:-x-y}",
    ];
    let mut file = String::from("<configuration>");
    for _ in 0..rng.usize(..6) {
        let name = rng.choice(["a", "b", "c", " d\n"]).unwrap();
        let value: String = (0..rng.usize(..4)).map(|_| rng.choice(PIECES).unwrap()).collect();
        let ending = rng.choice(["", "", "", "<final>true</final>", "<final>TRUE</final>"]).unwrap();
        file += &format!("<property><name>{name}</name><value>{value}</value>{ending}</property>");
    }
    (file + "</configuration>").into()
}

fn samples() -> Vec<Vec<u8>> {
    let entries = |folder| std::fs::read_dir(folder).into_iter().flatten().map(|entry| entry.unwrap().path());
    let files = std::env::var_os("MITTEN_SAMPLES").into_iter().flat_map(|root| entries(root.into())).flat_map(entries);
    files.map(|file: std::path::PathBuf| std::fs::read(file).unwrap()).collect()
}

#[test]
fn hadoop_and_mitten_read_the_same_values() {
    let (user, mut rng) = (User::new(None), Rng::with_seed(1));
    let mut cases = Vec::from_iter(written_cases().into_iter().chain(samples()).map(|file| ("<c/>".into(), file)));
    cases.extend((0..150).map(|_| (random_file(&mut rng), random_file(&mut rng))));
    for (index, (site, scheduler)) in cases.iter().enumerate() {
        user.write(&format!("{index}/mitten-site.xml"), site);
        user.write(&format!("{index}/capacity-scheduler.xml"), scheduler);
        user.write(&format!("{index}/bare.xml"), property("c", "bare"));
        user.write(
            &format!("{index}/sub/one.xml"),
            format!("<c>{}<xi:include {XI} href='bare.xml'/></c>", property("a", "in") + &property("b", "in")),
        );
    }

    let jars = Ran::from(Command::new(project_file("scripts/hadoop-cluster")).arg("jars").output().unwrap()).ok();
    let mut java = Command::new("java");
    java.args(["-Djdk.net.hosts.file=/etc/hosts", "-cp", &format!("{jars}/*")])
        .arg(project_file("itests/ConfOracle.java"))
        .envs(ENV);
    let answers =
        Ran::from(java.args((0..cases.len()).map(|index| user.path(&index.to_string()))).output().unwrap()).ok();

    let (mut accepted, mut differences) = (BTreeSet::new(), Vec::new());
    for line in answers.lines() {
        let [folder, key, value] = [0, 1, 2].map(|field| line.split(' ').nth(field).unwrap_or_default());
        let [key, hadoops] = [key, value].map(|hex| Some(String::from_utf8(hex::decode(hex).ok()?).unwrap()));
        let ran = Ran::from(
            user.command(&format!("config get --json --conf {folder}")).args(&key).envs(ENV).output().unwrap(),
        );
        let ours = serde_json::from_str::<Value>(&ran.stdout)
            .ok()
            .and_then(|answer| answer["value"].as_str().map(String::from));
        if ours != hadoops {
            let files = ["mitten-site", "capacity-scheduler"].map(|name| {
                String::from_utf8_lossy(&std::fs::read(format!("{folder}/{name}.xml")).unwrap()).into_owned()
            });
            differences
                .push(format!("{key:?} is {hadoops:?} to Hadoop, {ours:?} to us ({}) in {files:?}", ran.stderr.trim()));
        }
        accepted.insert(folder);
    }
    assert!(differences.is_empty(), "{}", differences.join("\n"));
    assert_eq!(accepted.len(), cases.len(), "Hadoop refused a case, so it proves nothing");
}
