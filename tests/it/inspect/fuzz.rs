//! Damaged sessions never crash a reader, and whatever is read can be shown and resumed.

use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};
use transom::inspect::Cursor;

use super::files::*;
use super::resume::{assert_valid, import};

#[derive(Clone, Debug)]
enum Damage {
    Drop(Index),
    Copy(Index, Index),
    Move(Index, Index),
    /// Replaces a value anywhere in a line with an odd one, or with one from another line.
    Replace(Index, Index, Option<Index>, Index),
    Tear(Index, Index),
}

fn damage() -> impl Strategy<Value = Damage> {
    prop_oneof![
        1 => any::<Index>().prop_map(Damage::Drop),
        1 => any::<(Index, Index)>().prop_map(|(from, to)| Damage::Copy(from, to)),
        1 => any::<(Index, Index)>().prop_map(|(from, to)| Damage::Move(from, to)),
        5 => any::<(Index, Index, Option<Index>, Index)>().prop_map(|(a, b, c, d)| Damage::Replace(a, b, c, d)),
        1 => any::<(Index, Index)>().prop_map(|(line, at)| Damage::Tear(line, at)),
    ]
}

/// A JSON pointer to every value in `value`.
fn pointers(value: &Value, at: String) -> Vec<String> {
    let inner: Vec<(String, &Value)> = match value {
        Value::Object(fields) => fields.iter().map(|(key, value)| (key.clone(), value)).collect(),
        Value::Array(list) => list.iter().enumerate().map(|(index, value)| (index.to_string(), value)).collect(),
        _ => Vec::new(),
    };
    inner.into_iter().flat_map(|(key, value)| pointers(value, format!("{at}/{key}"))).chain([at.clone()]).collect()
}

fn damaged(mut lines: Vec<Value>, damages: &[Damage]) -> String {
    let odd =
        json!([null, "", "\u{1b}[2J\u{202e}界", 0, -1, 1e300, u32::MAX, u64::MAX, true, [], {}, [[]], [null], [{}]]);
    let mut tears = Vec::new();
    for damage in damages {
        let count = lines.len();
        match damage {
            Damage::Drop(line) if count > 1 => drop(lines.remove(line.index(count))),
            Damage::Drop(_) => {}
            Damage::Copy(from, to) => lines.insert(to.index(count), from.get(&lines).clone()),
            Damage::Move(from, to) => lines.swap(from.index(count), to.index(count)),
            Damage::Replace(line, place, source, value) => {
                let pointer = place.get(&pointers(line.get(&lines), String::new())).clone();
                let borrowed = source.and_then(|source| source.get(&lines).pointer(&pointer));
                let value = borrowed.unwrap_or(value.get(odd.as_array().unwrap())).clone();
                *line.get_mut(&mut lines).pointer_mut(&pointer).unwrap() = value;
            }
            Damage::Tear(line, at) => tears.push((line, at)),
        }
    }
    let mut texts: Vec<String> = lines.iter().map(|line| format!("{line}\n")).collect();
    for (line, at) in tears {
        let text = line.get_mut(&mut texts);
        text.truncate(text.floor_char_boundary(at.index(text.len() + 1)));
    }
    texts.concat()
}

/// The Claude Code sample once it is a journal of transom's.
fn journal() -> Vec<Value> {
    let folder = tempfile::tempdir().unwrap();
    let replica = import(&save(&folder.path().join("session.jsonl"), &claude().lines)).unwrap();
    std::fs::read_to_string(&replica.store.journal).unwrap().lines().map(|line| line.parse().unwrap()).collect()
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(8), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn damaged_sessions_are_read_or_refused(format in 0..3usize, damages in prop::collection::vec(damage(), 1..14)) {
        let lines = [|| codex().lines, || claude().lines, journal][format]();
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("session.jsonl");
        std::fs::write(&path, damaged(lines, &damages)).unwrap();
        if let Ok(session) = try_load(&path) {
            let report = report(&session);
            serde_json::to_string(&report).unwrap();
            let rows = [report.rows(), transom::inspect::comparison(&report, &report)].concat();
            prop_assert!(rows.iter().all(|row| !row.text.contains(char::is_control)));
            let mut cursor = Cursor::default();
            for step in (0..report.main.steps).rev() {
                prop_assert_eq!(cursor.at(&session.main, step).timeline.len(), step + 1);
            }
            if format < 2 && let Ok(replica) = import(&path) {
                assert_valid(&replica);
            }
        }
    }
}
