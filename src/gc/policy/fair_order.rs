//! Who pays when pods must go early: the namespace that holds the most, until it is level with the next.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashMap};
use std::time::Duration;

use super::budget::{Budget, Usage};
use crate::model::Interned;

/// A pod is thin beside one that costs this many times as much.
const THIN: u64 = 10;

/// A budget that has to come down, and on what terms.
#[derive(Clone, Copy)]
pub struct Need {
    pub budget: Budget,
    pub target: u64,
    pub fair_share: u64,
    /// Whether a namespace pays even while it holds no more than that.
    pub all_pay: bool,
    /// Payments that do not reach the target must free this much together, or none is taken.
    pub headway: u64,
    /// No younger pod goes.
    pub min_age: Duration,
    /// Whether there is time to wait for pods that are too young, and so to spare thin ones.
    pub can_wait: bool,
}

/// A candidate that could help with a need.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Offer {
    /// Among the candidates, which are in order of rank.
    pub position: usize,
    /// In the need's budget.
    pub cost: u64,
    pub too_young: bool,
    pub goes_last: bool,
}

/// The positions of the offers that are taken, in order. Each comes with its namespace, and they are in order of rank.
pub fn fair_order<'a>(offers: impl Iterator<Item = (&'a Interned, Offer)>, usage: &Usage, need: Need) -> Vec<usize> {
    let Need { budget, target, fair_share, can_wait, .. } = need;
    let spared = if need.all_pay { 0 } else { fair_share };
    let mut total = usage.total.of(budget);
    let mut by_namespace: HashMap<&Interned, Vec<Offer>> = HashMap::new();
    for (namespace, offer) in offers.filter(|(_, offer)| offer.cost > 0 && (!offer.too_young || can_wait)) {
        by_namespace.entry(namespace).or_default().push(offer);
    }

    // A namespace's turn is decided by what it holds, and among equals by its next pod's rank.
    let mut turns = BinaryHeap::new();
    for (namespace, mut offers) in by_namespace {
        let held = usage.held_by(namespace, budget);
        let owed = held.saturating_sub(spared).min(total.saturating_sub(target));
        let thin = thin_up_to(offers.iter().map(|offer| (offer.cost, offer.goes_last)), owed);
        offers.retain(|offer| offer.cost > thin);
        // No pod that asks to be kept pays in place of one that is only too young.
        let mut paid = 0;
        offers.retain(|offer| {
            let needed = paid < owed || !offer.goes_last;
            paid += offer.cost;
            needed && !offer.too_young
        });
        offers.reverse();
        turns.extend(offers.pop().map(|next| (held, Reverse(next), offers)));
    }
    let (mut above_share, mut within_share) = (Vec::new(), Vec::new());
    while let Some((held, Reverse(offer), mut rest)) = turns.pop().filter(|turn| total > target && turn.0 > spared) {
        total = total.saturating_sub(offer.cost);
        turns.extend(rest.pop().map(|next| (held.saturating_sub(offer.cost), Reverse(next), rest)));
        if held > fair_share { &mut above_share } else { &mut within_share }.push(offer);
    }

    // A loss must buy something. Those within their share must do so by themselves, and so must thin pods.
    let buys = |offers: &[Offer]| total <= target || offers.iter().map(|offer| offer.cost).sum::<u64>() >= need.headway;
    let thin = above_share.iter().chain(&within_share).map(|offer| offer.cost).max().unwrap_or(0) / THIN;
    let of_the_thin = above_share.iter().chain(&within_share).filter(|offer| offer.cost <= thin);
    if !buys(&Vec::from_iter(of_the_thin.copied())) {
        [&mut above_share, &mut within_share].into_iter().for_each(|offers| offers.retain(|offer| offer.cost > thin));
    }
    let mut chosen = above_share;
    if buys(&within_share) {
        chosen.append(&mut within_share);
    }
    if buys(&chosen) { chosen.iter().map(|offer| offer.position).collect() } else { Vec::new() }
}

/// The cost up to which pods stay, because far larger ones can pay all that is `owed`. Each comes with whether it
/// goes last. Those that do count among the larger ones only if the rest cannot pay it.
pub fn thin_up_to(pods: impl Iterator<Item = (u64, bool)> + Clone, owed: u64) -> u64 {
    let smallest_needed = |with_last: bool| {
        let mut costs: Vec<u64> = pods.clone().filter(|&(_, last)| with_last || !last).map(|(cost, _)| cost).collect();
        costs.sort_unstable();
        let mut paid = 0;
        costs.into_iter().rfind(|cost| {
            paid += cost;
            paid >= owed
        })
    };
    smallest_needed(false).or_else(|| smallest_needed(true)).map_or(0, |cost| cost / THIN)
}
