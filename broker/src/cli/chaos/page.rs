//! The verdict as one HTML page that needs nothing else.

use html_escape::encode_text;

use super::ledger::Timeline;
use super::report::{Report, seconds};

const WIDTH: f64 = 900.0;
const HEIGHT: f64 = 240.0;
const MAX_POINTS: usize = 450;
/// With more faults than this their numbers would overlap.
const MAX_LABELS: usize = 30;

pub fn render(title: &str, report: &Report) -> String {
    let (title, style) = (encode_text(title), include_str!("page.css"));
    let (class, verdict) =
        if report.passed { ("held", "Every promise held") } else { ("broken", "A promise was broken") };
    let violations: String =
        report.violations.iter().map(|text| format!("<li>{}</li>", encode_text(text))).collect();
    let totals = String::from_iter(
        report.rows().iter().map(|(label, value)| format!("<div><dt>{label}</dt><dd>{value}</dd></div>")),
    );
    let faults = (1..).zip(&report.faults).map(|(number, fault)| {
        let [at, pause, full] =
            [Some(fault.at_seconds), fault.pause_seconds, fault.full_copies_seconds].map(seconds);
        format!("<tr><td>{number}<td>{}<td>{at}<td>{pause}<td>{full}", encode_text(&fault.what))
    });
    format!(
        "<!doctype html><html lang=en><meta charset=utf-8><meta name=viewport content='width=device-width'>\
         <title>Chaos run: {title}</title><style>{style}</style>\
         <p>Chaos run: {title}</p><h1 class={class}>{verdict}</h1><ul>{violations}</ul><dl>{totals}</dl>\
         <h2>Messages a second: <span class=confirmed>confirmed</span>, <span class=delivered>delivered</span></h2>{}\
         <h2>Faults</h2><table><tr><th><th>Fault<th>At<th>Pause<th>Back to full copies{}</table></html>\n",
        chart(report),
        faults.collect::<String>()
    )
}

fn chart(report: &Report) -> String {
    let Timeline { step_seconds, confirmed, delivered } = &report.timeline;
    let steps = confirmed.len().max(delivered.len()).max(1);
    let (merged, length) = (steps.div_ceil(MAX_POINTS), steps as f64 * step_seconds);
    let rates = |counts: &[u32]| -> Vec<f64> {
        let rate = |chunk: &[u32]| {
            chunk.iter().map(|count| f64::from(*count)).sum::<f64>() / (merged as f64 * step_seconds)
        };
        counts.chunks(merged).map(rate).collect()
    };
    let series = [("delivered", rates(delivered)), ("confirmed", rates(confirmed))];
    // Filling and draining would dwarf the steady load, so they run off the top.
    let mut sorted = series[1].1.clone();
    sorted.sort_by(f64::total_cmp);
    let top = (2.5 * sorted.get(sorted.len() / 2).copied().unwrap_or(0.0) / 100.0).ceil().max(1.0) * 100.0;
    let mut svg = format!(
        "<svg viewBox='-64 -24 {} {}' role=img aria-label='Throughput and faults'>",
        WIDTH + 90.0,
        HEIGHT + 52.0
    );
    for share in [0.0, 0.25, 0.5, 0.75, 1.0] {
        let (x, y, below) = (WIDTH * share, HEIGHT * (1.0 - share), HEIGHT + 20.0);
        svg += &format!(
            "<path class=grid d='M0 {y}H{WIDTH}'/><text x=-8 y={y} dy=4 text-anchor=end>{:.0}</text>\
             <text x={x} y={below} text-anchor=middle>{:.1} s</text>",
            top * share,
            length * share
        );
    }
    for (number, fault) in (1..).zip(&report.faults) {
        let x = WIDTH * fault.at_seconds / length;
        svg += &format!(
            "<path class=fault d='M{x:.1} -4V{HEIGHT}'><title>{}</title></path>",
            encode_text(&fault.what)
        );
        if report.faults.len() <= MAX_LABELS {
            svg += &format!("<text x={x:.1} y=-10 text-anchor=middle>{number}</text>");
        }
    }
    for (class, rates) in series {
        let point = |(at, rate): (usize, &f64)| {
            format!(
                "{:.1},{:.1} ",
                WIDTH * (at as f64 + 0.5) * merged as f64 / steps as f64,
                HEIGHT * (1.0 - rate.min(top) / top)
            )
        };
        svg += &format!(
            "<polyline class={class} points='{}'/>",
            rates.iter().enumerate().map(point).collect::<String>()
        );
    }
    svg + "</svg>"
}
