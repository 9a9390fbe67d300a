use std::{collections::BTreeMap, sync::Arc};

use leveret_proto::{
    IdRange, IdSet, QueueId,
    journal::record::Kind,
    message::Message,
    queue::{Change, Run, Store, change},
};
use leveret_storage::{
    Journal, JournalError, Recovered,
    disk::{Disk, Folder, SimulatedDisk},
};
use rand::{Rng, SeedableRng, rngs::StdRng};

const FILE_BYTES: u64 = 8192;
const QUEUE: QueueId = QueueId(1);

fn ids(start: u64, count: u64) -> IdRange {
    IdRange { series: 1, start, count }
}

fn body(index: u64) -> Vec<u8> {
    format!("<body {index}>{}", ".".repeat(index as usize % 200)).into_bytes()
}

fn run(ids: IdRange) -> Run {
    let mut data = Vec::new();
    for index in ids.start..ids.start + ids.count {
        Message { body: &body(index), ..Message::default() }.pack(&mut data);
    }
    Run { ids, queued_at_ms: 5, ttl_ms: Some(0), persistent: true, data: data.into() }
}

fn change(kind: change::Kind) -> Kind {
    Kind::Change(Change { kind: Some(kind), ..Change::default() })
}

fn store(run: Run) -> Kind {
    change(change::Kind::Store(Store { run, origin: None, screening: None }))
}

fn settle(ids: IdRange) -> Kind {
    change(change::Kind::Settle(ids.into()))
}

fn open(disk: &SimulatedDisk) -> (Journal, Vec<Recovered>) {
    Journal::open(Arc::new(disk.clone()), FILE_BYTES, disk.used_bytes() as u64).unwrap()
}

fn commit(journal: &mut Journal, records: impl IntoIterator<Item = (QueueId, Kind)>) -> std::io::Result<()> {
    journal.append(records)?;
    journal.sync()?;
    while journal.maintain()? {}
    Ok(())
}

/// Checks the bodies, and returns the ids that could be read.
fn readable(journal: &Journal, queue: QueueId, wanted: &IdSet) -> IdSet {
    let (mut rest, mut found) = (wanted.clone(), IdSet::default());
    while !rest.is_empty() {
        let loaded = journal.reader().read(queue, &rest, 700).unwrap();
        rest.remove_all(&loaded.absent);
        for run in loaded.runs {
            assert_eq!((run.queued_at_ms, run.ttl_ms), (5, Some(0)));
            let expected = (run.ids.start..).take(run.ids.count as usize).map(body);
            assert!(run.messages().map(|message| message.body.to_vec()).eq(expected));
            assert_eq!(rest.remove(run.ids), run.ids.count);
            found.insert(run.ids);
        }
    }
    found
}

#[test]
fn scattered_ids_of_one_run_cost_one_read() {
    let (mut journal, _) = open(&SimulatedDisk::default());
    commit(&mut journal, [(QUEUE, store(run(ids(0, 40)))), (QUEUE, settle(ids(10, 1)))]).unwrap();
    let even: IdSet = (0..20).map(|half| ids(2 * half, 1)).collect();
    let settled = IdSet::from(ids(10, 1));
    let loaded = journal.reader().read(QUEUE, &even, 1).unwrap();
    assert_eq!(loaded.runs.iter().map(|run| run.ids).collect::<IdSet>(), even.without(&settled));
    assert_eq!(loaded.absent, settled);
    assert_eq!(readable(&journal, QUEUE, &even), even.without(&settled));
}

#[test]
fn power_cuts_at_any_step_lose_nothing_synced_and_revive_nothing_settled() {
    for seed in 0..60 {
        let (disk, mut random) = (SimulatedDisk::default(), StdRng::seed_from_u64(seed));
        let (mut kept, mut settled) = (BTreeMap::<_, IdSet>::new(), BTreeMap::<_, IdSet>::new());
        let mut next = 0;
        for _ in 0..8 {
            let (mut journal, recovered) =
                Journal::open(Arc::new(disk.clone()), FILE_BYTES, random.random()).unwrap();
            for (queue, kept) in &kept {
                let live =
                    recovered.iter().find(|copy| copy.queue == *queue).map(|copy| copy.ledger.live.clone());
                let live = live.unwrap_or_default();
                assert!(live.covers(kept), "seed {seed}");
                assert!(live.among(settled.entry(*queue).or_default()).is_empty(), "seed {seed}");
                assert_eq!(readable(&journal, *queue, &live), live, "seed {seed}");
            }
            disk.fail_after(Some(random.random_range(0..250)));
            loop {
                let (queue, new) = (QueueId(random.random_range(0..3)), ids(next, random.random_range(1..6)));
                next += new.count;
                let old = ids(next.saturating_sub(random.random_range(0..90)), 60).overlap(ids(0, new.start));
                let old = old.unwrap_or_default();
                kept.entry(queue).or_default().remove(old);
                if commit(&mut journal, [(queue, store(run(new))), (queue, settle(old))]).is_err() {
                    break;
                }
                kept.entry(queue).or_default().insert(new);
                settled.entry(queue).or_default().insert(old);
            }
            disk.cut_power(&mut random);
            disk.fail_after(Some(random.random_range(0..9)));
            drop(Journal::open(Arc::new(disk.clone()), FILE_BYTES, random.random()));
            disk.cut_power(&mut random);
            disk.fail_after(None);
        }
    }
}

#[test]
fn space_comes_back_although_old_messages_stay() {
    let disk = SimulatedDisk::default();
    let (mut journal, _) = open(&disk);
    for start in (0..20_000).step_by(10) {
        let spared = u64::from(start % 400 == 0);
        commit(
            &mut journal,
            [(QUEUE, store(run(ids(start, 10)))), (QUEUE, settle(ids(start, 10).skip(spared)))],
        )
        .unwrap();
    }
    assert!(disk.used_bytes() < 12 * FILE_BYTES as usize, "{} bytes", disk.used_bytes());
    assert_eq!(readable(&journal, QUEUE, &ids(0, 20_000).into()).len(), 50);
}

#[test]
fn body_routed_to_many_queues_is_written_once() {
    let (disk, shared) = (SimulatedDisk::default(), run(ids(7, 1)));
    commit(&mut open(&disk).0, (0..20).map(|queue| (QueueId(queue), store(shared.clone())))).unwrap();
    assert_eq!(readable(&open(&disk).0, QueueId(19), &shared.ids.into()).len(), 1);
    assert_eq!(disk.corrupt(b"<body 7>"), 1);
}

#[test]
fn large_batch_is_whole_although_it_is_written_in_parts() {
    let (disk, shared, other) = (SimulatedDisk::default(), run(ids(0, 1)), QueueId(2));
    let runs = (0..300).map(|at| run(ids(1 + 50 * at, 50)));
    let own = [shared.clone()].into_iter().chain(runs).map(|run| (QUEUE, store(run)));
    let (mut journal, _) = open(&disk);
    journal.append(own.chain([(other, store(shared))])).unwrap();
    journal.sync().unwrap();
    let (journal, all) = (open(&disk).0, IdSet::from(ids(0, 15_001)));
    assert_eq!(readable(&journal, QUEUE, &all), all);
    assert_eq!(readable(&journal, other, &all), ids(0, 1).into());
    assert_eq!(disk.corrupt(b"<body 0>"), 1);
}

#[test]
fn damaged_body_costs_only_its_record() {
    let disk = SimulatedDisk::default();
    let (mut journal, _) = open(&disk);
    for start in 0..200 {
        commit(&mut journal, [(QUEUE, store(run(ids(start, 1))))]).unwrap();
    }
    journal.rest().unwrap();
    assert_eq!(disk.corrupt(b"<body 3>") + disk.corrupt(b"<body 199>"), 2);
    let (journal, recovered) = open(&disk);
    assert_eq!(recovered[0].missing, ids(199, 1).into());
    assert_eq!(
        readable(&journal, QUEUE, &recovered[0].ledger.live),
        [ids(0, 3), ids(4, 195)].into_iter().collect()
    );
}

#[test]
fn damaged_header_below_the_synced_offset_stops_the_start() {
    let disk = SimulatedDisk::default();
    let (mut journal, _) = open(&disk);
    let series = u64::from_le_bytes(*b"a-header");
    commit(&mut journal, [(QUEUE, settle(IdRange { series, start: 0, count: 1 }))]).unwrap();
    journal.rest().unwrap();
    assert_eq!(disk.corrupt(b"a-header"), 1);
    assert!(matches!(Journal::open(Arc::new(disk), FILE_BYTES, 1), Err(JournalError::Damaged { .. })));
}

#[test]
fn real_folder_keeps_persistent_messages_and_drops_transient_ones() {
    let folder = tempfile::tempdir().unwrap();
    let disk: Arc<dyn Disk> = Arc::new(Folder::create(&folder.path().join("journal")).unwrap());
    let (mut journal, _) = Journal::open(disk.clone(), FILE_BYTES, 1).unwrap();
    let transient = Run { persistent: false, ..run(ids(500, 5)) };
    commit(&mut journal, [(QUEUE, store(run(ids(0, 500)))), (QUEUE, store(transient))]).unwrap();
    assert_eq!(readable(&journal, QUEUE, &ids(0, 600).into()), ids(0, 505).into());
    let (journal, recovered) = Journal::open(disk, FILE_BYTES, 2).unwrap();
    assert_eq!(recovered[0].ledger.live, ids(0, 500).into());
    assert_eq!(readable(&journal, QUEUE, &ids(0, 600).into()), ids(0, 500).into());
}
