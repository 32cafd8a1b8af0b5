//! Hadoop Streaming's keys in `mitten mapreduce`, beside Hadoop's own partitioner and comparator.

use std::process::Command;

use fastrand::Rng;

use crate::support::pool::{Pool, succeed};
use crate::support::{assert_has, project_file};

const PARTITIONER: &str = "org.apache.hadoop.mapred.lib.KeyFieldBasedPartitioner";
const COMPARATOR: &str = "org.apache.hadoop.mapred.lib.KeyFieldBasedComparator";

/// Keys of a word, a number and a word, and then a tab and the line's number.
fn lines(rng: &mut Rng, separator: &str) -> String {
    let word = |rng: &mut Rng| {
        String::from_iter(
            (0..rng.usize(2..5)).map(|_| rng.choice(["a", "b", "B", "é", "日", " ", "1", "\u{1}"]).unwrap()),
        )
    };
    let line = |index| {
        let (whole, decimals) = (rng.i32(-120..120), rng.choice(["", "", ".5", ".25", ".125"]).unwrap());
        format!("{}\t{index}\n", [word(rng), format!("{whole}{decimals}"), word(rng)].join(separator))
    };
    (0..1500).map(line).collect()
}

#[test]
fn lines_are_shared_out_and_ordered_as_by_hadoops_own_classes() {
    let (pool, mut rng) = (Pool::start(None, ""), Rng::with_seed(7));
    let cases = [
        ("\t", None, None),
        ("\t", Some("-k1,1"), Some("-k1,1 -k2,2nr")),
        ("\t", Some("-k3,3 -k1.2,1.2"), Some("-k2,2n -k3r")),
        (":", Some("-k1,2"), Some("-k3,3r -k1.2,1.2 -k2,2n")),
        (":", Some("-k2"), Some("-r")),
        ("\t", Some(""), Some("-nr -k2,2 -k1,1r")),
        ("|", Some("-k1.1,1.2"), Some("-k1.1,1.2 -k3")),
    ];
    let mut flags = Vec::new();
    for (case, (separator, partition_by, order_by)) in cases.into_iter().enumerate() {
        let fields = if separator == "\t" { 3 } else { 1 };
        let mut conf = vec![format!("stream.num.map.output.key.fields={fields}"), "mapreduce.job.reduces=3".into()];
        let [partitioner, partitioner_options, comparator, comparator_options, field_separator] = match case % 2 {
            0 => [
                "mapreduce.job.partitioner.class",
                "mapreduce.partition.keypartitioner.options",
                "mapreduce.job.output.key.comparator.class",
                "mapreduce.partition.keycomparator.options",
                "mapreduce.map.output.key.field.separator",
            ],
            _ => [
                "mapred.partitioner.class",
                "mapred.text.key.partitioner.options",
                "mapred.output.key.comparator.class",
                "mapred.text.key.comparator.options",
                "map.output.key.field.separator",
            ],
        };
        conf.push(format!("{field_separator}={separator}"));
        if let Some(options) = partition_by {
            conf.extend([format!("{partitioner}={PARTITIONER}"), format!("{partitioner_options}={options}")]);
        }
        if let Some(options) = order_by {
            conf.extend([format!("{comparator}={COMPARATOR}"), format!("{comparator_options}={options}")]);
        }
        pool.write(&format!("{case}/conf"), conf.join("\n"));
        pool.write(&format!("{case}/random"), lines(&mut rng, separator));
        flags.push(String::from_iter(conf.iter().map(|setting| format!("-D '{setting}' "))));
    }
    let jars = succeed(Command::new(project_file("scripts/hadoop-cluster")).args(["jars", "--mapreduce"]));
    let mut java = pool.program("java");
    java.args(["-Djdk.net.hosts.file=/etc/hosts", "-cp", &format!("{}/*", jars.trim())]);
    succeed(java.arg(project_file("itests/StreamingOracle.java")).args((0..cases.len()).map(|case| case.to_string())));

    for (case, flags) in flags.iter().enumerate() {
        // The second way has tasks of their own for its reducers, since it has many maps.
        pool.shell(&format!("cd {case}; mkdir parts; split -n l/11 in parts/"));
        for (input, programs) in [("in", "--reducer cat"), ("parts", "--reducer cat --combiner cat")] {
            let job = format!("mapreduce {flags} --input {case}/{input} --output {case}/{input}.out --mapper cat");
            pool.mitten(&format!("{job} {programs}")).ok();
            pool.shell(&format!(
                "cd {case}; for n in 0 1 2; do diff -U2 expected-$n {input}.out/part-0000$n >&2; done"
            ));
        }
    }
}

#[test]
fn separators_and_compression_are_obeyed_and_a_class_that_is_lacking_is_refused() {
    let pool = Pool::start(None, "");
    pool.write("in", "b.2.x.y\nb.1\na.9.z\n");
    let run = |flags: &str| {
        pool.mitten(&format!("mapreduce --input in --output out --if-exists replace --mapper cat {flags}"))
    };
    let keys = "-D stream.map.output.field.separator=. -D stream.num.map.output.key.fields=2";
    run(&format!("{keys} --reducer 'cat -T'")).ok();
    assert_eq!(pool.shell("cat out/part*"), "a.9^Iz\nb.1^I\nb.2^Ix.y");
    run(&format!("{keys} --reducer cat -D mapred.textoutputformat.separator=,")).ok();
    assert_eq!(pool.shell("cat out/part*"), "a.9,z\nb.1,\nb.2,x.y");

    let inflate = "python3 -c 'import sys, zlib; sys.stdout.buffer.write(zlib.decompress(sys.stdin.buffer.read()))'";
    let codec = "-D mapred.output.compress=true -D mapred.output.compression.codec=org.apache.hadoop.io.compress";
    for (class, extension, reader) in [
        ("Gzip", "gz", "gzip -d"),
        ("BZip2", "bz2", "bzip2 -d"),
        ("ZStandard", "zst", "zstd -d"),
        ("Default", "deflate", inflate),
    ] {
        run(&format!("--reducers 0 {codec}.{class}Codec")).ok();
        pool.shell(&format!("{reader} < out/part-00000.{extension} | cmp - in; [ $(ls out | wc -l) = 2 ]"));
    }
    for flags in [
        &format!("{codec}.SnappyCodec"),
        "-D mapred.partitioner.class=com.example.Mine",
        "-D mapreduce.job.output.key.comparator.class=com.example.Mine",
        "--reducer aggregate",
        "--reducer org.apache.hadoop.mapred.lib.IdentityReducer",
    ] {
        assert_has(&run(flags).error(), "`mitten with`");
    }
    let stuck = run("-D mapreduce.task.timeout=200 --reducer 'sleep 600'");
    assert_eq!(stuck.code, 124);
    assert_has(&stuck.stderr, "neither read, wrote nor reported");
}
