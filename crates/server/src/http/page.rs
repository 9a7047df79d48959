//! The status page's HTML. maud escapes all that is put into it.

use std::time::{Duration, UNIX_EPOCH};

use bytesize::ByteSize;
use maud::{DOCTYPE, Markup, html};
use nxkv_proto::v1::{ClientsResponse, NodeStatus, node_status::Role, status_response::Member};

use super::{
    plot::{Series, plot},
    report::{Report, Verdict},
    text::{number, printable, time},
};
use crate::{
    activity::Sample,
    limits::{ACTIVITY_STEP_S, PAGE_ROWS_MAX},
};

pub fn render(report: &Report) -> Markup {
    let (own, (tone, headline, advice)) = (&report.own, verdict(&report.verdict));
    let name = if own.id == 0 { "nxkv".to_owned() } else { format!("nxkv node {}", own.id) };
    html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                meta http-equiv="refresh" content=(ACTIVITY_STEP_S);
                title { (headline) " · " (name) }
                link rel="stylesheet" href="status.css";
            }
            body {
                header {
                    h1 { (name) }
                    p.faint {
                        @if own.cluster_id != 0 { (format!("cluster {:016x} · ", own.cluster_id)) }
                        (humantime::format_rfc3339_seconds(UNIX_EPOCH + report.unix_time))
                    }
                }
                p id="verdict" class=(tone) { strong { (headline) "." } " " (advice) }
                (members(report))
                (traffic(&report.samples))
                (data(own))
                (locks(report))
                (clients(&report.clients))
            }
        }
    }
}

/// The CSS class, the headline, and what to add to it.
fn verdict(verdict: &Verdict) -> (&'static str, &'static str, String) {
    const STALE: &str = "The data and locks below may be out of date.";
    match verdict {
        Verdict::Healthy => ("good", "Healthy", "Every member is serving.".into()),
        Verdict::Degraded { serving, members } => {
            let advice = format!(
                "This node has a quorum, but only {serving} of {members} members are serving."
            );
            ("warn", "Degraded", advice)
        }
        Verdict::NotFounded => {
            let advice = "This node is empty, and waits for nxkv cluster init or nxkv cluster add.";
            ("warn", "Not in a cluster", advice.into())
        }
        Verdict::NoQuorum { answering, voters } => {
            let advice = format!(
                "This node reaches {answering} of {voters} voters, itself included, and needs {}. \
                 It serves no reads or writes. {STALE}",
                voters / 2 + 1
            );
            ("bad", "No quorum", advice)
        }
        Verdict::NotServing(why) => {
            let advice = format!("No quorum has confirmed a leader to this node: {why}. {STALE}");
            ("bad", "Not serving", advice)
        }
    }
}

fn members(Report { members, own, verdict, .. }: &Report) -> Markup {
    let answers = members.iter().filter_map(|member| member.status.as_ref());
    let newest = answers.map(|status| status.applied_index).max().unwrap_or(0);
    // A node's own word for being ready lasts a moment longer than its quorum.
    let is_serving = matches!(verdict, Verdict::Healthy | Verdict::Degraded { .. });
    let row = |Member { id, peer_address, status, error, .. }: &Member| {
        let is_own = *id != 0 && *id == own.id;
        html! {
            td { @if *id == 0 { "–" } @else { (id) } @if is_own { span.faint { " (this node)" } } }
            td { code { (peer_address) } }
            @if let Some(status) = status {
                @let role = status.role().as_str_name().to_lowercase();
                @let serves = if is_own { is_serving } else { status.ready };
                td { @if serves && status.role() == Role::Leader { b { (role) } } @else { (role) } }
                td { @if serves { span.good { "serving" } } @else { span.bad { "not serving" } } }
                td.number { (number((newest - status.applied_index) as f64)) }
                td.number { (status.term) }
                td.number { (status.version) }
            } @else {
                td { "–" }
                td colspan="4" { span.bad { "unreachable" } " " span.faint { (error) } }
            }
        }
    };
    html! {
        section id="members" {
            h2 { "Members" }
            table {
                (head(&["Node", "Peer address", "Role", "Health"], &["Entries behind", "Term", "Version"]))
                @for member in members { tr { (row(member)) } }
            }
        }
    }
}

fn traffic(samples: &[Sample]) -> Markup {
    fn ms(time: Option<Duration>) -> Option<f64> {
        time.map(|time| time.as_secs_f64() * 1e3)
    }
    let rates = [
        Series { label: "Redis", class: "first", value: |it| Some(it.redis_per_second) },
        Series { label: "gRPC", class: "second", value: |it| Some(it.grpc_per_second) },
    ];
    let latencies = [
        Series { label: "median", class: "first", value: |it| ms(it.median) },
        Series { label: "99th percentile", class: "second", value: |it| ms(it.p99) },
    ];
    let failures = [Series {
        label: "no leader, quorum or room",
        class: "failed",
        value: |it| Some(it.failed_per_second),
    }];
    html! {
        section id="traffic" {
            h2 { "Requests to this node" }
            div.plots {
                (plot("Requests a second", samples, &rates))
                (plot("Latency in ms", samples, &latencies))
                (plot("Failures a second", samples, &failures))
            }
        }
    }
}

fn data(own: &NodeStatus) -> Markup {
    let share = own.data_bytes as f64 / own.data_bytes_max.max(1) as f64;
    html! {
        section id="data" {
            h2 { "Data limit" }
            p {
                meter value=(share) low="0.8" high="0.95" optimum="0" {}
                (number(own.keys as f64)) @if own.keys == 1 { " key takes " } @else { " keys take " }
                (ByteSize(own.data_bytes)) " of " (ByteSize(own.data_bytes_max))
                " (" (number(share * 100.0)) "%). "
                @if share >= 1.0 { span.bad { "The store is full, and refuses to grow." } }
            }
        }
    }
}

fn locks(Report { locks, waiters, .. }: &Report) -> Markup {
    let not_shown = waiters.saturating_sub(locks.iter().map(|lock| lock.waiters).sum());
    html! {
        section id="locks" {
            h2 { "Contended locks" }
            @if *waiters == 0 {
                p.faint { "Nobody is waiting in line for a lock." }
            } @else {
                table {
                    (head(&["Lock"], &["Database", "Held for", "TTL", "Waiters", "Longest wait"]))
                    @for lock in locks {
                        tr {
                            td {
                                @if let Some(name) = &lock.name { code { (name) } }
                                @else { span.faint { "another user's key" } }
                            }
                            td.number { (lock.db) }
                            td.number { (time(lock.held)) }
                            td.number { (time(lock.ttl)) }
                            td.number { (number(lock.waiters.into())) }
                            td.number { (time(lock.longest_wait)) }
                        }
                    }
                }
                @if not_shown > 0 { p.faint { (number(not_shown.into())) " more wait for other locks." } }
            }
        }
    }
}

fn clients(ClientsResponse { clients, missing }: &ClientsResponse) -> Markup {
    html! {
        section id="clients" {
            h2 { "Busiest clients of the cluster" }
            @if clients.is_empty() {
                p.faint { "No request in the last minute." }
            } @else {
                table {
                    (head(&["Name", "User", "Host", "Protocol", "Nodes"], &["Requests a second", "Last minute"]))
                    @for client in clients.iter().take(PAGE_ROWS_MAX) {
                        tr {
                            td { code { (printable(client.name.as_bytes())) } }
                            td { (client.user) }
                            td { @if client.host.is_empty() { "all others" } @else { code { (client.host) } } }
                            td { (client.protocol) }
                            td { @for id in &client.nodes { (id) " " } }
                            td.number { (number(client.per_second)) }
                            td.number { (number(client.last_minute as f64)) }
                        }
                    }
                }
            }
            @for node in missing { p.faint { "Without node " (node.id) ": " (node.error) } }
        }
    }
}

/// A table's first row: the columns of text, and then those of numbers.
fn head(texts: &[&str], numbers: &[&str]) -> Markup {
    html! { tr { @for it in texts { th { (it) } } @for it in numbers { th.number { (it) } } } }
}
