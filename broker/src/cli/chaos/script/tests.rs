use super::*;

#[test]
fn lasting_fault_is_undone() {
    let script = Script::parse("nodes 4 # four\r\n\r\nat 1s partition n4 from leader for 2s\r\n").unwrap();
    let second = Duration::from_secs(1);
    let expected = [
        Step::WaitUntil(second),
        Step::Cut(Target::Node(3), Target::Leader),
        Step::Wait(2 * second),
        Step::Do(Action::Heal, Target::All),
    ];
    assert_eq!(script.steps, expected.map(|step| (3, step)));
}

#[test]
fn seed_decides_the_random_faults() {
    let steps = |seed| Script::parse(&format!("random 5 seed {seed}")).unwrap().steps;
    assert_eq!(steps(1), steps(1));
    assert_ne!(steps(1), steps(2));
}

#[test]
fn mistake_names_its_line_and_cause() {
    for (script, expected) in [
        ("wait 1s\nkil leader", "line 2: unknown word 'kil'; the nearest is 'kill'"),
        ("\nkill n4", "line 2: 'n4' is not one of n1, n2, n3,"),
        ("wait 5", "line 1: '5' is not a time"),
        ("freeze for 1s", "line 1: expected freeze NODE"),
        ("policy {\"ha-mode\": \"exactly\"}", "line 1: ha-mode=\"exactly\" takes"),
        ("wait 1s\nnodes 5", "line 2: 'nodes' has to come before"),
        (
            "node a amqp://a http://a\ncommand kill true\nkill a",
            "line 3: on a cluster of your own this needs a line 'command start",
        ),
    ] {
        let error = format!("{:#}", Script::parse(script).err().unwrap());
        assert!(error.starts_with(expected), "{error}");
    }
}

#[test]
fn shipped_scripts_are_valid() {
    for (name, text) in super::super::SCRIPTS {
        assert!(Script::parse(text).is_ok(), "{name}");
    }
}
