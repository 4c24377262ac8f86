//! Which card a stream goes to: the one with the least load, unless it names one.
//!
//! Load is in pixels a second. A detector's run counts as the pixels that would keep a card as busy.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use crate::analysis::Cost;
use crate::geometry::Size;
use crate::sync::lock;

/// What a stream is weighed with until its frames show.
const USUAL_VIDEO: Video = Video {
    pixels: 1920.0 * 1080.0,
    fps: 25.0,
};

/// The video time over which a frame rate is measured.
const WINDOW: Duration = Duration::from_secs(2);

/// A new stream may still move once, until this many measurements are in. By then, those that
/// started with it have shown their size too.
const SETTLING_WINDOWS: u32 = 8;

/// A move costs a reconnect, so it must gain this share of the card's load.
const WORTHWHILE: f64 = 0.1;

#[derive(Clone, Copy)]
struct Video {
    pixels: f64,
    fps: f64,
}

/// What streams ask of a card. Whole numbers, so that taking one away leaves no remainder.
#[derive(Clone, Copy, Default)]
struct Demand {
    streams: i64,
    /// The load of those whose video is known, and what it had been guessed to be.
    measured: i64,
    measured_guess: i64,
    /// The guess for the others.
    guess: i64,
}

impl Demand {
    fn add(&mut self, other: Self, times: i64) {
        self.streams += times * other.streams;
        self.measured += times * other.measured;
        self.measured_guess += times * other.measured_guess;
        self.guess += times * other.guess;
    }
}

struct Books {
    /// By card.
    demands: Vec<Demand>,
    /// How often [`Ledger::pin_all`] was called.
    pinnings: u64,
}

impl Books {
    /// A guess is taken to be as far off as the others have proved to be, so that streams which are
    /// alike weigh the same, measured or not.
    fn weigher(&self) -> impl Fn(Demand) -> f64 + use<> {
        let mut all = Demand::default();
        self.demands.iter().for_each(|&card| all.add(card, 1));
        let correction = match all.measured_guess {
            0 => 1.0,
            guessed => all.measured as f64 / guessed as f64,
        };
        move |demand| demand.measured as f64 + demand.guess as f64 * correction
    }

    fn lightest(&self, cards: &[usize]) -> Option<usize> {
        let weigh = self.weigher();
        let load = |card: &usize| weigh(self.demands[*card]);
        cards
            .iter()
            .copied()
            .min_by(|a, b| load(a).total_cmp(&load(b)))
    }
}

/// The load of each of an engine's cards, which it knows by their index. Cheap to clone.
#[derive(Clone)]
pub(super) struct Ledger(Arc<Mutex<Books>>);

impl Ledger {
    pub fn new(cards: usize) -> Self {
        Self(Arc::new(Mutex::new(Books {
            demands: vec![Demand::default(); cards],
            pinnings: 0,
        })))
    }

    pub fn streams(&self, card: usize) -> i64 {
        lock(&self.0).demands[card].streams
    }

    pub fn load(&self, card: usize) -> f64 {
        let books = lock(&self.0);
        books.weigher()(books.demands[card])
    }

    /// Chooses among `cards`, if there are any. Each of `detectors` comes with the time between its runs.
    pub fn book(&self, cards: Vec<usize>, detectors: Vec<(Cost, Duration)>) -> Option<Place> {
        let mut books = lock(&self.0);
        let (card, demand) = (books.lightest(&cards)?, demand(&detectors, None));
        books.demands[card].add(demand, 1);
        Some(Place {
            ledger: self.clone(),
            card,
            cards,
            has_fled: false,
            detectors,
            demand,
            latest: None,
            window: Default::default(),
            settling: SETTLING_WINDOWS,
            pinnings: books.pinnings,
        })
    }

    /// Ends the settling of every stream that has a place.
    pub fn pin_all(&self) {
        lock(&self.0).pinnings += 1;
    }
}

fn demand(detectors: &[(Cost, Duration)], video: Option<Video>) -> Demand {
    let load = |Video { pixels, fps }| {
        let runs = |(cost, period): &(Cost, Duration)| {
            cost.of_run(pixels) * fps.min(period.as_secs_f64().recip())
        };
        (pixels * fps + detectors.iter().map(runs).sum::<f64>()) as i64
    };
    let (guess, one) = (
        load(USUAL_VIDEO),
        Demand {
            streams: 1,
            ..Demand::default()
        },
    );
    match video {
        Some(video) => Demand {
            measured: load(video),
            measured_guess: guess,
            ..one
        },
        None => Demand { guess, ..one },
    }
}

/// A stream's place on a card, whose load counts the stream until this is dropped.
pub struct Place {
    ledger: Ledger,
    card: usize,
    /// Those that it may be on.
    cards: Vec<usize>,
    /// Once a card has had no memory for it, a light card may well be a full one.
    has_fled: bool,
    detectors: Vec<(Cost, Duration)>,
    demand: Demand,
    /// The video time and the count of frames, at the latest frame.
    latest: Option<(Duration, u64)>,
    /// How much both have grown in the present measurement.
    window: (Duration, u64),
    /// The measurements that are left in which it may move.
    settling: u32,
    pinnings: u64,
}

impl Place {
    pub(super) fn card(&self) -> usize {
        self.card
    }

    /// Takes note of a frame at video time `time`. `sent` counts it and all before it, the dropped
    /// ones too, or a card that cannot keep up would seem to have room.
    ///
    /// It returns whether the place has moved to another card, which the stream must follow.
    pub fn measure(&mut self, size: Size, time: Duration, sent: u64) -> bool {
        if let Some((then, before)) = self.latest.replace((time, sent))
            && time > then
        {
            self.window.0 += time - then;
            self.window.1 += sent.saturating_sub(before);
        }
        if self.window.0 < WINDOW {
            return false;
        }
        let (elapsed, frames) = std::mem::take(&mut self.window);
        let video = Video {
            pixels: f64::from(size.width) * f64::from(size.height),
            fps: frames as f64 / elapsed.as_secs_f64(),
        };
        self.restate(demand(&self.detectors, Some(video)));
        let may_move = self.settling > 0 && self.pinnings == lock(&self.ledger.0).pinnings;
        let has_moved = may_move && self.improve();
        self.settling = if has_moved {
            0
        } else {
            self.settling.saturating_sub(1)
        };
        has_moved
    }

    /// Moves to the lightest card if that is clearly better, and says whether it did.
    pub fn improve(&mut self) -> bool {
        let ledger = self.ledger.clone();
        let mut books = lock(&ledger.0);
        let lightest = books.lightest(&self.cards).unwrap_or(self.card);
        let [here, there, own] = [
            books.demands[self.card],
            books.demands[lightest],
            self.demand,
        ]
        .map(books.weigher());
        let is_better = !self.has_fled && here - (there + own) > WORTHWHILE * here;
        if is_better {
            self.move_to(lightest, &mut books);
        }
        is_better
    }

    /// Moves to the next card, since this one is out of memory.
    pub fn flee(&mut self) {
        let mut around = self
            .cards
            .iter()
            .cycle()
            .skip_while(|&&card| card != self.card);
        let (next, ledger) = (
            around.nth(1).copied().unwrap_or(self.card),
            self.ledger.clone(),
        );
        self.move_to(next, &mut lock(&ledger.0));
        self.has_fled = true;
    }

    /// The next frame does not follow on from the last.
    pub fn interrupt(&mut self) {
        self.latest = None;
    }

    fn move_to(&mut self, card: usize, books: &mut Books) {
        books.demands[self.card].add(self.demand, -1);
        books.demands[card].add(self.demand, 1);
        self.card = card;
    }

    fn restate(&mut self, demand: Demand) {
        let card = &mut lock(&self.ledger.0).demands[self.card];
        card.add(std::mem::replace(&mut self.demand, demand), -1);
        card.add(demand, 1);
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        self.restate(Demand::default());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LARGE: (Size, u64) = (Size::new(3840, 2160), 30);
    const SMALL: (Size, u64) = (Size::new(640, 360), 30);

    /// Starts all the streams at once, as a daemon does.
    fn book_with(ledger: &Ledger, count: usize, detectors: &[(Cost, Duration)]) -> Vec<Place> {
        let cards: Vec<_> = (0..lock(&ledger.0).demands.len()).collect();
        (0..count)
            .map(|_| ledger.book(cards.clone(), detectors.into()).unwrap())
            .collect()
    }

    fn book(ledger: &Ledger, count: usize) -> Vec<Place> {
        book_with(ledger, count, &[])
    }

    /// Plays a minute of each stream's video, and counts the moves.
    fn play(places: &mut [Place], videos: &[(Size, u64)]) -> usize {
        let mut moves = 0;
        for second in 0..60 {
            for (place, (size, fps)) in places.iter_mut().zip(videos.iter().cycle()) {
                let time = Duration::from_secs(second);
                moves += usize::from(place.measure(*size, time, fps * second));
            }
        }
        moves
    }

    fn cards(places: &[Place]) -> Vec<usize> {
        places.iter().map(Place::card).collect()
    }

    #[test]
    fn streams_that_are_alike_are_dealt_out_and_stay() {
        let ledger = Ledger::new(3);
        let mut places = book(&ledger, 7);
        assert_eq!(play(&mut places, &[SMALL]), 0);
        assert_eq!(cards(&places), [0, 1, 2, 0, 1, 2, 0]);
        assert_eq!(ledger.load(1), 2.0 * 640.0 * 360.0 * 30.0);
        drop(places);
        assert_eq!((ledger.streams(0), ledger.load(0)), (0, 0.0));
    }

    #[test]
    fn they_also_stay_if_one_card_is_measured_first() {
        let ledger = Ledger::new(2);
        let cascade = (Cost::of_cascade(1.1), Duration::from_millis(200));
        let mut places = book_with(&ledger, 4, &[cascade]);
        places.sort_by_key(Place::card);
        assert_eq!(play(&mut places, &[(SMALL.0, 2)]), 0);
    }

    #[test]
    fn a_stream_without_memory_tries_every_card_and_stays_where_it_found_some() {
        let ledger = Ledger::new(3);
        let _busy = [2, 2].map(|card| ledger.book(vec![card], Vec::new()));
        let mut places = book(&ledger, 1);
        for card in [1, 2, 0, 1, 2] {
            places[0].flee();
            assert_eq!(places[0].card(), card);
        }
        assert_eq!(play(&mut places, &[LARGE]), 0);
    }

    #[test]
    fn a_first_guess_that_proves_wrong_is_mended() {
        for videos in [[LARGE, SMALL], [LARGE, (LARGE.0, 3)]] {
            let ledger = Ledger::new(2);
            let mut places = book(&ledger, 40);
            let moves = play(&mut places, &videos);
            let [a, b] = [0, 1].map(|card| ledger.load(card));
            assert!((a - b).abs() < 0.25 * a.max(b), "{a} against {b}");
            assert!(moves <= 10, "{moves} moves");
        }
    }

    #[test]
    fn detectors_count_by_their_cost_and_rate() {
        let ledger = Ledger::new(2);
        let network = (Cost::of_network(100 << 20), Duration::from_millis(200));
        let _heavy = book_with(&ledger, 1, &[network]);
        assert_eq!(cards(&book(&ledger, 5)), [1, 1, 1, 1, 0]);
    }

    #[test]
    fn a_named_a_pinned_and_a_settled_stream_stay() {
        let ledger = Ledger::new(2);
        let mut named = [0, 0].map(|card| ledger.book(vec![card], Vec::new()).unwrap());
        assert_eq!(play(&mut named, &[LARGE]), 0);
        named[0].flee();
        assert_eq!(cards(&named), [0, 0]);
        drop(named);

        let mut pinned = book(&ledger, 4);
        ledger.pin_all();
        assert_eq!(play(&mut pinned, &[LARGE, SMALL]), 0);
        drop(pinned);

        let mut settled = book(&ledger, 4);
        play(&mut settled, &[SMALL]);
        assert_eq!(play(&mut settled, &[LARGE, SMALL]), 0);
        // Until it has to connect anew anyway.
        assert!(settled[0].improve());
    }
}
