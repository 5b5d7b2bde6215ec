//! Lays the panels out: all at once, or one on the whole screen.

use ratatui::Frame;
use ratatui::crossterm::event::KeyCode;
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::style::{Style, Stylize};
use ratatui::text::Line;
use ratatui::widgets::{Row, Table};
use unicode_width::UnicodeWidthChar;

use super::history::History;
use super::snapshot::FleetSnapshot;
use crate::panel::Panel;
use crate::text::{self, printable};

/// Which of the snapshot's panels stand side by side, from the top.
const BANDS: [&[usize]; 6] = [&[0], &[1, 2], &[3], &[FOLLOWERS], &[4, 5], &[6]];
/// This panel takes room only in a fleet that has followers.
const FOLLOWERS: usize = 7;
const PANELS: usize = 8;
const PAGE: usize = 20;

pub struct Screen {
    namespace: String,
    snapshot: Option<FleetSnapshot>,
    /// Why the last refresh failed, if it did.
    trouble: Option<String>,
    history: History,
    /// The panel that has the whole screen, and its first row.
    zoom: Option<(usize, usize)>,
}

impl Screen {
    pub fn new(namespace: &str) -> Self {
        Self {
            namespace: namespace.to_owned(),
            snapshot: None,
            trouble: None,
            history: History::default(),
            zoom: None,
        }
    }

    pub fn update(&mut self, snapshot: anyhow::Result<FleetSnapshot>) {
        self.trouble = snapshot
            .as_ref()
            .err()
            .map(|error| printable(&error.to_string()));
        if let Ok(snapshot) = snapshot {
            self.history.add(&snapshot.caches);
            self.snapshot = Some(snapshot);
        } else if let Some(old) = &mut self.snapshot {
            old.forget_locks();
        }
    }

    pub fn press(&mut self, key: KeyCode) {
        self.zoom = match (key, self.zoom) {
            (KeyCode::Esc, _) => None,
            (KeyCode::Tab, None) => Some((0, 0)),
            (KeyCode::Tab, Some((panel, _))) => (panel + 1 < PANELS).then_some((panel + 1, 0)),
            (KeyCode::Down, Some((panel, row))) => Some((panel, row + 1)),
            (KeyCode::PageDown, Some((panel, row))) => Some((panel, row + PAGE)),
            (KeyCode::Up, Some((panel, row))) => Some((panel, row.saturating_sub(1))),
            (KeyCode::PageUp, Some((panel, row))) => Some((panel, row.saturating_sub(PAGE))),
            (_, zoom) => zoom,
        };
    }

    pub fn draw(&mut self, frame: &mut Frame<'_>) {
        let Some(snapshot) = &self.snapshot else {
            return;
        };
        let rows = Layout::vertical([Constraint::Length(1), Constraint::Fill(1)]);
        let [top, body] = rows.areas(frame.area());
        self.draw_title(frame, top, snapshot);

        let mut panels = snapshot.panels();
        self.add_sparklines(&mut panels[0], snapshot, body.width.into());
        if let Some((panel, first)) = &mut self.zoom {
            let panel = &mut panels[*panel];
            *first = (*first).min((panel.rows.len() + 1).saturating_sub(body.height.into()));
            panel.rows.drain(..(*first).min(panel.rows.len()));
            return draw_panel(frame, body, panel);
        }

        let lines = |&panel: &usize| match panels[panel].rows.len() {
            0 if panel == FOLLOWERS => 0,
            rows => rows + 1,
        };
        let wanted = BANDS.map(|band| band.iter().map(lines).max());
        let heights = divide_height(wanted.map(Option::unwrap_or_default), body.height);
        let areas = Layout::vertical(heights.map(Constraint::Length)).split(body);
        for (band, &area) in BANDS.iter().zip(&*areas) {
            let halves = Layout::horizontal(band.iter().map(|_| Constraint::Fill(1)));
            for (&panel, &area) in band.iter().zip(&*halves.spacing(2).split(area)) {
                draw_panel(frame, area, &panels[panel]);
            }
        }
    }

    fn draw_title(&self, frame: &mut Frame<'_>, area: Rect, snapshot: &FleetSnapshot) {
        let (processes, members) = (snapshot.fleet.processes.len(), snapshot.fleet.members.len());
        let title = match &self.trouble {
            Some(trouble) => return frame.render_widget(trouble.as_str().red().bold(), area),
            None => format!(
                "{}: {processes} processes, {members} members",
                self.namespace
            ),
        };
        let keys = match self.zoom {
            Some(_) => "↑↓ scroll  tab next  esc back  q quit",
            None => "tab zoom  q quit",
        };
        frame.render_widget(title.bold(), area);
        frame.render_widget(Line::from(keys).dim().right_aligned(), area);
    }

    fn add_sparklines(&self, caches: &mut Panel, snapshot: &FleetSnapshot, width: usize) {
        let taken: usize = text::widths(&caches.heading, &caches.rows).iter().sum();
        let left = width.saturating_sub(taken + 2 * (caches.heading.len() + 1));
        caches.heading.extend(["READS", "HITS"]);
        for (row, cache) in caches.rows.iter_mut().zip(&snapshot.caches) {
            row.cells
                .extend(self.history.sparklines(&cache.name, (left / 2).max(6)));
        }
    }
}

/// Divides the height among the bands, a line at a time. A band gets no more than it wants plus one
/// blank line.
fn divide_height<const N: usize>(wanted: [usize; N], height: u16) -> [u16; N] {
    let (mut heights, mut lines) = ([0; N], height);
    for turn in 0..usize::from(height) {
        for (height, _) in heights
            .iter_mut()
            .zip(wanted)
            .filter(|(_, wants)| turn <= *wants && *wants > 0)
        {
            *height += u16::from(lines > 0);
            lines = lines.saturating_sub(1);
        }
    }
    heights
}

fn draw_panel(frame: &mut Frame<'_>, area: Rect, panel: &Panel) {
    let shown = &panel.rows[..panel.rows.len().min(area.height.saturating_sub(1).into())];
    let mut heading: Vec<String> = panel.heading.iter().map(ToString::to_string).collect();
    if shown.len() < panel.rows.len() {
        heading[0] += &format!(" (+{})", panel.rows.len() - shown.len());
    }

    let titles: Vec<&str> = heading.iter().map(String::as_str).collect();
    let mut widths = text::widths(&titles, shown);
    let room = usize::from(area.width).saturating_sub(2 * (widths.len() - 1));
    for _ in room..widths.iter().sum() {
        widths
            .iter_mut()
            .max()
            .into_iter()
            .for_each(|widest| *widest -= 1);
    }

    let rows = shown.iter().map(|row| {
        let cells = row
            .cells
            .iter()
            .zip(&widths)
            .map(|(cell, &width)| fit(cell, width));
        let style = if row.needs_attention {
            Style::new().red()
        } else {
            Style::new()
        };
        Row::new(cells).style(style)
    });
    let table = Table::new(rows, widths.iter().map(|&width| width as u16))
        .header(Row::new(heading).bold().reversed())
        .column_spacing(2);
    frame.render_widget(table, area);
}

/// Shortens a cell to `width`. The cut is marked, or one key could be taken for another.
fn fit(cell: &str, width: usize) -> String {
    let mut taken = 0;
    let mut fitting: String = (cell.chars())
        .take_while(|c| {
            taken += c.width().unwrap_or(0);
            taken <= width
        })
        .collect();
    if fitting.len() < cell.len() {
        fitting.pop();
        fitting.push('…');
    }
    fitting
}
