//! Carries the agent's events to the screen's thread, and wakes that only once a frame for a stream.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};

use super::screen::Message;
use crate::agent::{DraftEvent, Event, Sink};

pub struct Feed {
    events: mpsc::Receiver<Event>,
    woken: Arc<AtomicBool>,
}

/// Whether the event can wait for the next frame of a stream.
fn is_streamed(event: &Event) -> bool {
    match event {
        Event::Subagent(_, event) => is_streamed(event) || matches!(**event, Event::Recorded(..) | Event::Activity(_)),
        _ => matches!(event, Event::Streamed(_) | Event::Output(..) | Event::Draft(DraftEvent::Streamed(_))),
    }
}

impl Feed {
    pub fn new(screen: mpsc::Sender<Message>) -> (Self, Sink) {
        let ((sender, events), woken) = (mpsc::channel(), Arc::new(AtomicBool::new(false)));
        let feed = Self { events, woken: woken.clone() };
        let sink = move |event: Event| {
            let streamed = is_streamed(&event);
            let _ = sender.send(event);
            if !woken.swap(true, Ordering::AcqRel) || !streamed {
                let _ = screen.send(Message::Agent { streamed });
            }
        };
        (feed, Arc::new(sink))
    }

    /// Call before taking the events for a frame, so that any later one asks for another.
    pub fn rearm(&self) {
        self.woken.store(false, Ordering::Release);
    }

    pub fn next(&self) -> Option<Event> {
        self.events.try_recv().ok()
    }
}
