//! A report as one HTML page, with no script and nothing to fetch.

use super::text::{count, figure};
use super::{Latency, Point, Report};

/// The plotting area within a figure of 340 by 170.
const LEFT: f64 = 52.0;
const RIGHT: f64 = 328.0;
const TOP: f64 = 10.0;
const BOTTOM: f64 = 148.0;
/// With fewer points than this, each is marked.
const FEW_POINTS: usize = 30;

type Series<'a> = (&'a str, &'a dyn Fn(&Point) -> Option<f64>);

fn escape(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}

fn row(name: &str, cells: &[String]) -> String {
    let cells: String = cells.iter().map(|cell| format!("<td>{}</td>", escape(cell))).collect();
    format!("<tr><th scope=row>{}</th>{cells}</tr>\n", escape(name))
}

/// Round numbers from 0, the last of which is at least `most`.
fn ticks(most: f64) -> Vec<f64> {
    let most = if most > 0.0 { most } else { 1.0 };
    let power = 10f64.powf((most / 4.0).log10().floor());
    let step = [1.0, 2.0, 5.0].into_iter().find(|step| step * power * 4.0 >= most).unwrap_or(10.0);
    (0..=(most / step / power).ceil() as u32).map(|nth| f64::from(nth) * step * power).collect()
}

fn label(tick: f64) -> String {
    match tick {
        1e6.. => format!("{}M", (tick / 1e6) as f32),
        1e3.. => count(tick.round() as u64),
        _ => (tick as f32).to_string(),
    }
}

impl Report {
    /// One self-contained page, with its figures and plots over time.
    pub fn html(&self) -> String {
        let title = escape(&self.title());
        let verdict = match (&self.missed[..], self.interrupted) {
            ([], false) => "<p class=good>Passed.</p>".to_owned(),
            ([], true) => "<p class=bad>Interrupted.</p>".to_owned(),
            (missed, _) => {
                missed.iter().map(|line| format!("<p class=bad>{}</p>", escape(line))).collect()
            }
        };
        let summary: String =
            self.rows().into_iter().map(|(name, value)| row(name, &[value])).collect();
        let latency: String =
            self.latency.iter().map(|(m, taken)| row(m.name(), &taken.cells())).collect();
        let errors =
            self.errors.iter().map(|(kind, e)| row(kind, &[count(e.count), e.example.clone()]));
        let errors = match errors.collect::<String>() {
            rows if rows.is_empty() => "<p>None.</p>".to_owned(),
            rows => {
                format!("<table class=errors><tr><th>kind<th>count<th>example</tr>\n{rows}</table>")
            }
        };
        format!(
            "<!doctype html>\n<html lang=en>\n<meta charset=utf-8>\n\
             <meta name=viewport content=\"width=device-width, initial-scale=1\">\n\
             <title>Load test: {title}</title>\n<style>\n{}</style>\n\
             <h1>Load test: {title}</h1>\n{verdict}\n<div class=pair>\n\
             <section><h2>Summary</h2><table>{summary}</table></section>\n\
             <section><h2>Latency</h2><table class=figures>\
             <tr><td><th>count<th>p50<th>p99<th>max</tr>\n{latency}</table></section>\n</div>\n\
             <h2>Errors</h2>\n{errors}\n<h2>Over time</h2>\n<div class=plots>\n{}</div>\n</html>\n",
            include_str!("page.css"),
            self.plots(),
        )
    }

    fn plots(&self) -> String {
        let mut plots = self.plot("Steps a second", &[("", &|p| Some(p.steps as f64 / p.span_s))]);
        plots += &self.plot("Open chats", &[("", &|p| Some(p.open_chats as f64))]);
        if self.timeline.iter().any(|point| point.errors > 0) {
            plots += &self.plot("Errors a second", &[("", &|p| Some(p.errors as f64 / p.span_s))]);
        }
        for measure in self.latency.keys() {
            let of = |read: fn(&Latency) -> f64| move |p: &Point| p.latency.get(measure).map(read);
            let (first, rest) = measure.label().split_at(1);
            plots += &self.plot(
                &format!("{}{rest}, ms", first.to_uppercase()),
                &[
                    ("p50", &of(|l| l.p50_ms)),
                    ("p99", &of(|l| l.p99_ms)),
                    ("max", &of(|l| l.max_ms)),
                ],
            );
        }
        plots += &self.plot("Memory of this process, MiB", &[("", &|p| p.rss_mib)]);
        plots + &self.plot("Disk, MiB", &[("", &|p| p.disk_mib)])
    }

    /// A figure, or nothing if there is no value to draw.
    fn plot(&self, title: &str, series: &[Series]) -> String {
        let values = |(_, read): &Series| -> Vec<(f64, f64)> {
            self.timeline.iter().filter_map(|point| Some((point.at_s, read(point)?))).collect()
        };
        let lines: Vec<_> = series.iter().map(values).collect();
        let Some(most) = lines.iter().flatten().map(|(_, value)| *value).reduce(f64::max) else {
            return String::new();
        };
        let (levels, end) = (ticks(most), self.timeline.last().map_or(1.0, |point| point.at_s));
        let x = |at: f64| LEFT + at / end * (RIGHT - LEFT);
        let y = |value: f64| BOTTOM - value / levels[levels.len() - 1] * (BOTTOM - TOP);
        let mut svg = String::new();
        for &level in &levels {
            let (y, left, label) = (y(level), LEFT - 6.0, label(level));
            svg += &format!(
                r#"<line x1="{LEFT}" x2="{RIGHT}" y1="{y:.1}" y2="{y:.1}"/><text x="{left}" y="{y:.1}" dy="4" text-anchor="end">{label}</text>"#
            );
        }
        for at in ticks(end).into_iter().filter(|at| *at <= end) {
            let (x, label) = (x(at), label(at));
            svg += &format!(r#"<text x="{x:.1}" y="165" text-anchor="middle">{label} s</text>"#);
        }
        let mut legend = String::new();
        for (nth, line) in lines.iter().enumerate().rev() {
            let points = line.iter().map(|&(at, value)| (x(at), y(value)));
            let path: String = points.clone().map(|(x, y)| format!("{x:.1},{y:.1} ")).collect();
            svg += &format!(r#"<g class="s{nth}"><polyline points="{path}"/>"#);
            let marked = points.filter(|_| line.len() < FEW_POINTS);
            svg.extend(marked.map(|(x, y)| format!(r#"<circle cx="{x:.1}" cy="{y:.1}" r="2"/>"#)));
            svg += "</g>";
            legend.insert_str(0, &format!("<span class=s{nth}>{}</span>", series[nth].0));
        }
        let most = figure(most);
        format!(
            "<figure><figcaption>{title}{legend}</figcaption><svg viewBox=\"0 0 340 170\" role=img \
             aria-label=\"{title}, at most {most}\">{svg}</svg></figure>\n"
        )
    }
}
