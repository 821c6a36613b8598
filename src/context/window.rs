//! Derives the window from the items and their marks.
//!
//! Whatever the marks say, a call and its result are both in or both out, and reasoning is in only
//! while everything before it is exactly what the model saw when it wrote it.

use std::collections::HashSet;
use std::sync::Arc;

use super::{Body, ChangeKind, Effect, History, Item, ItemId, Segment, Slot, Tokens, subject};

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Entry {
    pub id: ItemId,
    /// A stub goes in the item's place.
    pub stubbed: bool,
}

impl Entry {
    pub(super) fn whole(id: ItemId) -> Self {
        Self { id, stubbed: false }
    }
}

#[derive(Clone, Default)]
pub(super) struct Window {
    pub entries: Vec<Entry>,
    /// The last request and its reply. Reasoning that isn't here is lost for good.
    pub sent: Vec<Entry>,
    pub sent_to: Arc<str>,
    /// How many leading entries are the same as in `sent`.
    pub intact: usize,
    /// The latest response's id, and how many entries the server holds under it.
    pub response: Option<(String, usize)>,
    pub changed: Option<ChangeKind>,
}

impl Window {
    pub fn is_as_sent(&self) -> bool {
        self.intact == self.sent.len() && self.intact == self.entries.len()
    }

    pub fn commit(&mut self, issuer: &Arc<str>) {
        self.response.take_if(|(_, held)| *held > self.intact);
        self.sent.truncate(self.intact);
        self.sent.extend(&self.entries[self.intact..]);
        self.sent_to = issuer.clone();
        self.intact = self.sent.len();
    }
}

impl History {
    /// What the next request will hold, in order.
    pub fn window(&self) -> &[Entry] {
        &self.window.entries
    }

    /// The window up to the step whose calls are still running, if there is one.
    pub fn settled(&self) -> &[Entry] {
        let open = self.waiting.first().map(|id| self[*id].step);
        let end = self.window().iter().position(|entry| Some(self[entry.id].step) == open);
        &self.window()[..end.unwrap_or(self.window().len())]
    }

    pub fn size(&self, entry: Entry) -> Tokens {
        let slot = &self[entry.id];
        if entry.stubbed { slot.stub_size } else { slot.size }
    }

    pub fn sum(&self, entries: &[Entry]) -> Tokens {
        entries.iter().fold(0, |sum, entry| sum.saturating_add(self.size(*entry)))
    }

    pub fn total(&self) -> Tokens {
        self.sum(self.window())
    }

    pub(super) fn append(&mut self, id: ItemId) {
        self.window.entries.push(Entry::whole(id));
    }

    pub(super) fn rebuild(&mut self) {
        let targets = self.pointer_targets();
        let sent = if self.window.sent_to == self.issuer { &self.window.sent[..] } else { &[] };
        let (mut entries, mut intact) = (Vec::with_capacity(self.window.entries.len() + 1), 0);
        for slot in self.order.iter().map(|id| &self[*id]) {
            let Some(entry) = self.entry(slot, &targets) else { continue };
            let as_sent = intact == entries.len() && sent.get(intact) == Some(&entry);
            if as_sent || slot.segment != Segment::Reasoning {
                entries.push(entry);
                intact += usize::from(as_sent);
            }
        }
        // Servers refuse reasoning whose successor isn't the one that it came with.
        while intact > 0 && self[entries[intact - 1].id].segment == Segment::Reasoning {
            intact -= 1;
            entries.remove(intact);
        }
        for entry in entries.iter().filter(|entry| entry.stubbed) {
            if self[entry.id].stub_size == 0 {
                self.slot_mut(entry.id).stub_size = Item::OVERHEAD + super::estimate(&self.stub_text(entry.id));
            }
        }
        (self.window.entries, self.window.intact) = (entries, intact);
    }

    /// The results that a result in the window only points at.
    pub(super) fn pointer_targets(&self) -> HashSet<ItemId> {
        let pointers = self.all().filter(|slot| slot.segment == Segment::Output && slot.is_out_of_folds());
        let target = |effect: &Effect| if let Effect::PointsTo(id) = effect { Some(*id) } else { None };
        pointers.flat_map(Slot::effects).filter_map(target).collect()
    }

    fn entry(&self, slot: &Slot, targets: &HashSet<ItemId>) -> Option<Entry> {
        let shown = |slot: &Slot| slot.is_out_of_folds() || (!slot.mark.gone && targets.contains(&slot.id()));
        let stubbed = slot.mark.stubbed && !slot.mark.pinned;
        let stubbed = match (slot.segment, slot.partner.map(|id| &self[id])) {
            (Segment::Reasoning, _) => (shown(slot) && !stubbed).then_some(false),
            (Segment::Calls, None) => (!slot.mark.gone && self.waiting.contains(&slot.id())).then_some(false),
            (_, Some(partner)) if slot.mark.gone || partner.mark.gone => None,
            (Segment::Calls, Some(result)) => (shown(slot) || shown(result)).then_some(stubbed),
            (_, Some(call)) if !shown(slot) => shown(call).then_some(true),
            _ => shown(slot).then_some(stubbed),
        };
        Some(Entry { id: slot.id(), stubbed: stubbed? })
    }

    /// Lets go of the bulk of steps that have left the window, so that memory follows the window.
    pub fn shed(&mut self) {
        let present: HashSet<ItemId> = self.window().iter().map(|entry| entry.id).collect();
        for slot in self.slots.iter_mut().flatten() {
            if slot.step > 0 && !slot.hollow && slot.mark.under.is_some() && !present.contains(&slot.id()) {
                slot.item = Arc::new(hollowed(&slot.item));
                slot.hollow = true;
            }
        }
    }

    /// The items that were shed and are now back in the window. They need a [`History::refill`].
    pub fn hollow_in_window(&self) -> Vec<ItemId> {
        self.window().iter().map(|entry| entry.id).filter(|id| self[*id].hollow).collect()
    }

    pub fn refill(&mut self, item: Arc<Item>) {
        let slot = self.slot_mut(item.id);
        (slot.item, slot.hollow) = (item, false);
    }
}

impl Slot {
    fn is_out_of_folds(&self) -> bool {
        !self.mark.gone && (self.mark.pinned || self.mark.under.is_none())
    }
}

/// Keeps what labels and digests need. Answers stay, because the conversation shows them.
fn hollowed(item: &Item) -> Item {
    let mut item = item.clone();
    match &mut item.body {
        Body::Reasoning(said) => *said = Default::default(),
        Body::Assistant(said) => said.native = None,
        Body::Call(call) => (call.arguments, call.native) = (subject(call), None),
        Body::Result(result) => {
            (result.text, result.images) = Default::default();
            for effect in &mut result.effects {
                if let Effect::Changed { diff, .. } = effect {
                    *diff = String::new();
                }
            }
        }
        _ => {}
    }
    item
}
