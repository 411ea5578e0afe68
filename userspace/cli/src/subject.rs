//! What a report is about: one process, or the several of a service.

use std::io::{self, Write};

use anyhow::Result;
use memsampler_analysis::{LeakCheck, Query, ServiceView, View};
use memsampler_recording::Recording;
use memsampler_render::{Format, Style};

pub enum Subject<'a> {
    Process(Box<View<'a>>),
    Service(Box<ServiceView<'a>>),
}

impl<'a> Subject<'a> {
    pub fn new(recording: &'a Recording, query: &'a Query) -> Result<Self> {
        Ok(match ServiceView::of(recording, query)? {
            Some(service) => Self::Service(Box::new(service)),
            None => Self::Process(Box::new(View::new(recording, query)?)),
        })
    }

    /// Why a report may be empty or partial, as far as `format` cannot say so itself.
    pub fn warnings(&self, format: Format) -> Result<Vec<String>> {
        Ok(match self {
            Self::Process(view) => format.warnings(view),
            Self::Service(service) => format.service_warnings(service, &service.sum()?),
        })
    }

    /// What the user was warned of during the recording.
    pub fn recorded_warnings(&self) -> Result<Vec<String>> {
        Ok(match self {
            Self::Process(view) => view.record.quality.warnings.clone(),
            Self::Service(service) => service.sum()?.record.quality.warnings.clone(),
        })
    }

    pub fn write(&self, format: Format, style: Style, output: &mut dyn Write) -> io::Result<()> {
        match self {
            Self::Process(view) => format.write(view, style, output),
            Self::Service(service) => format.write_service(service, style, output),
        }
    }

    /// The ledger alone, to read while the rest of a report is in the making.
    pub fn ledger_text(&self, style: Style) -> Result<String> {
        Ok(match self {
            Self::Process(view) => memsampler_render::ledger_text(view, style),
            Self::Service(service) => memsampler_render::service_ledger_text(service, &service.sum()?, style),
        })
    }

    pub fn leak_check(&self, limit: u64) -> Result<LeakCheck> {
        Ok(match self {
            Self::Process(view) => view.leak_check(limit),
            Self::Service(service) => service.leak_check(limit)?,
        })
    }
}
