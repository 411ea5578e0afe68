//! What is shown, and what each key does to that.

use memsampler_analysis::printable;
use memsampler_analysis::summary::{Culprit, Inventory, Order, Summary};

use crate::cursor::Cursor;
use crate::keys::Key;
use crate::look::Look;
use crate::summarizer::{Request, Updates, ViewOptions};

const MAX_PATH: usize = 4096;

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Page {
    Overview,
    Stacks,
    Findings,
    Contents,
    Holders,
    Processes,
    Warnings,
    Help,
}

pub(crate) enum Action {
    Quit,
    Redraw,
    Send(Request),
}

pub(crate) struct App {
    pub(crate) look: Look,
    pub(crate) options: ViewOptions,
    shown_options: ViewOptions,
    pub(crate) summary: Option<Summary>,
    pub(crate) warnings: Vec<String>,
    pub(crate) page: Page,
    /// The table of culprits. Once the user has chosen a row, it stays with that culprit as the rows change places.
    pub(crate) table: Cursor,
    pub(crate) chosen: Option<Culprit>,
    /// The same for the table of types, each of which is known by its owner and its name.
    pub(crate) types: Cursor,
    chosen_type: Option<(&'static str, String)>,
    /// The first visible line of a page without a table.
    pub(crate) first_line: usize,
    /// How many rows or lines are visible.
    pub(crate) page_length: usize,
    /// The file's name, while it is being asked for.
    pub(crate) prompt: Option<String>,
    /// How the last save went, until the next key.
    pub(crate) notice: Option<Result<String, String>>,
    saving: String,
    saves: usize,
}

impl App {
    pub(crate) fn new(look: Look) -> Self {
        let options = ViewOptions::default();
        Self {
            look,
            options,
            shown_options: options,
            summary: None,
            warnings: Vec::new(),
            page: Page::Overview,
            table: Cursor::default(),
            chosen: None,
            types: Cursor::default(),
            chosen_type: None,
            first_line: 0,
            page_length: 1,
            prompt: None,
            notice: None,
            saving: String::new(),
            saves: 0,
        }
    }

    pub(crate) fn is_up_to_date(&self) -> bool {
        self.shown_options == self.options || self.summary.is_none()
    }

    /// Whether the screen holds still.
    pub(crate) fn is_paused(&self) -> bool {
        self.shown_options.is_paused
    }

    /// Whether there are several.
    pub(crate) fn has_processes(&self) -> bool {
        self.summary.as_ref().is_some_and(|summary| !summary.processes.is_empty())
    }

    pub(crate) fn culprits(&self) -> &[Culprit] {
        self.summary.as_ref().map_or(&[], |summary| &summary.culprits.listed)
    }

    pub(crate) fn inventory(&self) -> Option<&Inventory> {
        self.summary.as_ref()?.inventory.as_ref()
    }

    /// Returns the row of the chosen culprit. What it calls changes as the JIT inlines, so its name alone may have to
    /// match.
    pub(crate) fn chosen_row(&self) -> Option<usize> {
        let chosen = self.chosen.as_ref()?;
        let same_name = self.culprits().iter().enumerate().filter(|(_, other)| other.name == chosen.name);
        same_name.min_by_key(|(_, other)| other.calls != chosen.calls).map(|(row, _)| row)
    }

    /// Takes over the summarizer's new results, and returns whether there were any.
    pub(crate) fn apply_updates(&mut self, updates: &mut Updates) -> bool {
        let has_updates =
            updates.summary.is_some() || updates.saved.is_some() || updates.warnings.len() > self.warnings.len();
        self.warnings.extend(updates.warnings.iter().skip(self.warnings.len()).cloned());
        if let Some((options, summary)) = updates.summary.take() {
            self.shown_options = options;
            self.summary = Some(summary);
            self.table.select(self.chosen_row().unwrap_or(self.table.row), self.culprits().len());
            self.follow_chosen_type();
        }
        if let Some(outcome) = updates.saved.take() {
            self.saves += usize::from(outcome.is_ok());
            self.prompt = outcome.is_err().then(|| self.saving.clone());
            let clean = |text: String| printable(&text).into_owned();
            self.notice = Some(outcome.map(clean).map_err(clean));
        }
        has_updates
    }

    pub(crate) fn press(&mut self, key: Key) -> Option<Action> {
        self.notice = None;
        if self.prompt.is_some() {
            return self.edit(key);
        }
        let before = self.options;
        let length = self.page_length.max(1) as isize;
        match key {
            Key::Char('q' | 'Q') => return Some(Action::Quit),
            Key::Control('l') => return Some(Action::Redraw),
            Key::Char('p' | ' ') => self.options.is_paused ^= true,
            Key::Tab | Key::Right | Key::Char('m') => self.next_metric(1),
            Key::BackTab | Key::Left | Key::Char('M') => self.next_metric(-1),
            Key::Char('o') => self.next_order(),
            Key::Char('s') | Key::Control('s') => self.prompt = self.file_name(),
            Key::Char('f') => self.toggle(Page::Findings),
            Key::Char('c') => self.toggle(Page::Contents),
            Key::Char('a') if self.has_processes() => self.toggle(Page::Processes),
            Key::Char('w') => self.toggle(Page::Warnings),
            Key::Char('?' | 'h') => self.toggle(Page::Help),
            Key::Enter if self.page == Page::Overview && !self.culprits().is_empty() => {
                self.step(0);
                self.toggle(Page::Stacks);
            }
            Key::Enter if self.page == Page::Contents && self.inventory().is_some() => {
                self.step(0);
                self.toggle(Page::Holders);
            }
            Key::Enter | Key::Escape | Key::Backspace if self.page == Page::Holders => self.page = Page::Contents,
            Key::Enter | Key::Escape | Key::Backspace => self.page = Page::Overview,
            Key::Up | Key::Char('k') => self.step(-1),
            Key::Down | Key::Char('j') => self.step(1),
            Key::PageUp => self.step(-length),
            Key::PageDown => self.step(length),
            Key::Home | Key::Char('g') => self.step(isize::MIN),
            Key::End | Key::Char('G') => self.step(isize::MAX),
            _ => {}
        }
        self.options.shows_contents = matches!(self.page, Page::Contents | Page::Holders);
        (self.options != before).then_some(Action::Send(Request::Select(self.options)))
    }

    fn edit(&mut self, key: Key) -> Option<Action> {
        let name = self.prompt.as_mut()?;
        match key {
            Key::Char(c) if name.len() < MAX_PATH => name.push(c),
            Key::Backspace => _ = name.pop(),
            Key::Control('u') => name.clear(),
            Key::Escape => self.prompt = None,
            Key::Enter if !name.is_empty() => {
                self.saving = self.prompt.take()?;
                self.notice = Some(Ok("saving...".to_owned()));
                return Some(Action::Send(Request::Save(self.saving.clone())));
            }
            _ => {}
        }
        None
    }

    /// Suggests a file name. The target chooses its own name, so that is stripped of anything that could make it a path
    /// or an option.
    fn file_name(&self) -> Option<String> {
        let summary = self.summary.as_ref()?;
        let comm: String = summary.comm.chars().filter(char::is_ascii_alphanumeric).collect();
        let again = if self.saves > 0 { format!("-{}", self.saves + 1) } else { String::new() };
        Some(format!("{}-{}{again}.msrec", if comm.is_empty() { "process" } else { &comm }, summary.pid))
    }

    fn toggle(&mut self, page: Page) {
        self.page = if self.page == page { Page::Overview } else { page };
        self.first_line = 0;
    }

    fn step(&mut self, rows: isize) {
        match self.page {
            Page::Overview => {
                self.table.select(self.table.row.saturating_add_signed(rows), self.culprits().len());
                self.chosen = self.culprits().get(self.table.row).cloned();
            }
            Page::Contents => self.step_through_types(rows),
            _ => self.first_line = self.first_line.saturating_add_signed(rows),
        }
    }

    fn step_through_types(&mut self, rows: isize) {
        let Some(inventory) = self.summary.as_ref().and_then(|summary| summary.inventory.as_ref()) else { return };
        self.types.select(self.types.row.saturating_add_signed(rows), inventory.types.len());
        self.chosen_type = inventory.types.get(self.types.row).map(|row| (row.owner, row.name.clone()));
    }

    fn follow_chosen_type(&mut self) {
        let Some(Inventory { types, .. }) = self.inventory() else { return };
        let chosen = self.chosen_type.as_ref().map(|(owner, name)| (*owner, name));
        let row = types.iter().position(|row| Some((row.owner, &row.name)) == chosen);
        self.types.select(row.unwrap_or(self.types.row), types.len());
    }

    fn back_to_the_first_row(&mut self) {
        self.page = Page::Overview;
        self.table.row = 0;
        self.chosen = None;
    }

    fn next_metric(&mut self, step: isize) {
        let Some(Summary { metrics, culprits, .. }) = &self.summary else { return };
        let now = metrics.iter().position(|&metric| metric == self.options.metric.unwrap_or(culprits.metric));
        let next = (now.unwrap_or(0) as isize + step).rem_euclid(metrics.len().max(1) as isize);
        self.options.metric = metrics.get(next as usize).copied();
        self.back_to_the_first_row();
    }

    fn next_order(&mut self) {
        self.options.order = match self.options.order {
            Order::Size => Order::Growth,
            Order::Growth if self.culprits().iter().any(|culprit| culprit.objects > 0) => Order::Count,
            Order::Growth | Order::Count => Order::Name,
            Order::Name => Order::Size,
        };
        self.back_to_the_first_row();
    }
}
