//! The input is a history of writes and then a list of damages. Random bytes alone would pass no checksum.

use std::{collections::BTreeMap, sync::Arc};

use leveret_proto::{
    IdRange, IdSet, QueueId,
    journal::record::Kind,
    message::Message,
    queue::{Change, Empty, Run, Store, change},
};
use leveret_storage::{
    Journal, JournalError,
    disk::{Disk, SimulatedDisk},
};
use rand::{Rng, SeedableRng, rngs::StdRng};

const FILE_BYTES: u64 = 2048;
const STEP_BYTES: usize = 3;
const DAMAGE_BYTES: usize = 8;

type Queues = BTreeMap<QueueId, IdSet>;

/// Damage to the newest file stops the start or loses messages, and never yields a wrong one.
pub fn journal(input: &[u8]) {
    recover(input, true);
}

/// Damage to older files never stops the start, and whatever it has hit is still known to be missing.
pub fn segments(input: &[u8]) {
    recover(input, false);
}

pub fn seeds() -> Vec<Vec<u8>> {
    let mut random = StdRng::seed_from_u64(1);
    let seed = |steps: u8| {
        [steps]
            .into_iter()
            .chain((0..usize::from(steps) * STEP_BYTES + DAMAGE_BYTES).map(|_| random.random()))
            .collect()
    };
    [3, 15, 40].map(seed).into()
}

fn recover(input: &[u8], hits_newest: bool) {
    let Some((&steps, rest)) = input.split_first() else { return };
    let (history, damages) = rest.split_at(rest.len().min(usize::from(steps % 64) * STEP_BYTES));
    let disk = SimulatedDisk::default();
    let written = write(&disk, history);
    let mut files: Vec<_> =
        disk.list().unwrap().into_iter().filter(|name| name.ends_with(".journal")).collect();
    files.sort();
    let (older, newest) = files.split_at(files.len() - 1);
    let damages = damages.as_chunks().0.iter().take(16);
    let is_whole =
        damages.filter(|how| damage(&disk, if hits_newest { newest } else { older }, &files, how)).count()
            == 0;

    // The second start reads what the first has made of the damage.
    for seed in [1, 2] {
        let (mut journal, recovered) = match Journal::open(Arc::new(disk.clone()), FILE_BYTES, seed) {
            Ok(opened) => opened,
            Err(JournalError::Damaged { .. } | JournalError::UnknownFormat { .. })
                if hits_newest && !is_whole && seed == 1 =>
            {
                return;
            }
            Err(error) => panic!("{error}"),
        };
        let live = recovered.into_iter().map(|copy| (copy.queue, copy.ledger.live));
        let live: Queues = live.filter(|(_, ids)| !ids.is_empty()).collect();
        assert!(live == written || (hits_newest && !is_whole), "{live:?} is not {written:?}");
        for (queue, ids) in &live {
            assert!(absent(&journal, *queue, ids).is_empty() || !is_whole);
        }
        while journal.maintain().unwrap() {}
        journal.rest().unwrap();
    }
}

fn body(index: u64) -> Vec<u8> {
    index.to_le_bytes().repeat(index as usize % 13)
}

/// Returns the persistent messages that are live at the end.
fn write(disk: &SimulatedDisk, history: &[u8]) -> Queues {
    let open = |seed| Journal::open(Arc::new(disk.clone()), FILE_BYTES, seed).unwrap().0;
    let (mut journal, mut live, mut next) = (open(100), Queues::new(), 0);
    let change = |kind| Kind::Change(Change { kind: Some(kind), ..Change::default() });
    for (&[what, first, second], seed) in history.as_chunks::<STEP_BYTES>().0.iter().zip(101..) {
        let queue = QueueId(u64::from(what >> 4) % 3);
        let kept = live.entry(queue).or_default();
        let record = match what & 15 {
            0 => {
                journal.rest().unwrap();
                journal = open(seed);
                continue;
            }
            1 if first < 64 => {
                *kept = IdSet::default();
                Kind::Delete(Empty {})
            }
            1..=5 => {
                let ids = IdRange {
                    series: 1,
                    start: u64::from(first) % (next + 1),
                    count: u64::from(second % 32) + 1,
                };
                kept.remove(ids);
                change(change::Kind::Settle(ids.into()))
            }
            kind => {
                let (ids, mut data) =
                    (IdRange { series: 1, start: next, count: u64::from(first % 8) + 1 }, Vec::new());
                next += ids.count;
                (ids.start..next)
                    .for_each(|index| Message { body: &body(index), ..Message::default() }.pack(&mut data));
                let run =
                    Run { ids, queued_at_ms: 5, ttl_ms: None, persistent: kind != 6, data: data.into() };
                if run.persistent {
                    kept.insert(ids);
                }
                change(change::Kind::Store(Store { run, origin: None, screening: None }))
            }
        };
        journal.append([(queue, record)]).unwrap();
        journal.sync().unwrap();
        while journal.maintain().unwrap() {}
    }
    journal.rest().unwrap();
    live.retain(|_, ids| !ids.is_empty());
    live
}

/// Returns whether there was a file to damage.
fn damage(disk: &SimulatedDisk, victims: &[String], all: &[String], how: &[u8; DAMAGE_BYTES]) -> bool {
    let [kind, victim, at_low, at_high, length, source, from_low, from_high] = how.map(usize::from);
    let contents = |name: &str| {
        let file = disk.open(name).ok()?;
        file.read(0, file.size().ok()? as usize).ok().filter(|bytes| !bytes.is_empty())
    };
    let Some(name) = victims.get(victim % victims.len().max(1)) else { return false };
    let Some(mut bytes) = contents(name) else { return false };
    let at = (at_high << 8 | at_low) % bytes.len();
    let stretch = at..bytes.len().min(at + length + 1);
    match kind % 6 {
        0 => bytes[at] ^= 1 << (length % 8),
        1 => bytes[stretch].fill(source as u8),
        2 => bytes[stretch].iter_mut().zip(&how[5..]).for_each(|(byte, new)| *byte = *new),
        3 => bytes.truncate(at),
        4 => drop(bytes.drain(stretch)),
        // A write that has gone to the wrong place.
        _ => {
            let other = contents(&all[source % all.len()]).unwrap_or_else(|| vec![0]);
            let piece = &other[(from_high << 8 | from_low) % other.len()..];
            bytes[stretch].iter_mut().zip(piece).for_each(|(byte, new)| *byte = *new);
        }
    }
    disk.remove(name).unwrap();
    disk.create(name).unwrap().write(0, &[&bytes]).unwrap();
    true
}

/// Reads all of the ids and checks each body. Returns those that the journal says it lacks.
fn absent(journal: &Journal, queue: QueueId, ids: &IdSet) -> IdSet {
    let (mut rest, mut absent) = (ids.clone(), IdSet::default());
    while !rest.is_empty() {
        let loaded = journal.reader().read(queue, &rest, 500).unwrap();
        assert!(!loaded.runs.is_empty() || !loaded.absent.is_empty(), "a read has accounted for nothing");
        rest.remove_all(&loaded.absent);
        loaded.absent.ranges().for_each(|range| absent.insert(range));
        for run in loaded.runs {
            let expected = (run.ids.start..run.ids.end().index).map(body);
            assert!(
                run.messages().map(|message| message.body.to_vec()).eq(expected),
                "{:?} is wrong",
                run.ids
            );
            assert_eq!(rest.remove(run.ids), run.ids.count);
        }
    }
    absent
}
