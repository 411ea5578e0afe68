//! Prints the score.

use anyhow::Result;
use memsampler_corpus::{Case, Grade, Judgement, Report};

pub struct Row<'a> {
    pub case: &'a Case,
    pub outcome: Result<(Judgement, Report)>,
}

impl Row<'_> {
    pub fn line(&self) -> String {
        let name = &self.case.name;
        match &self.outcome {
            Ok((judgement, report)) => {
                let unknown = report.unknown_share().map_or("-".into(), |share| format!("{:.0}%", share * 100.0));
                let lost = report.lost_bytes().map_or("-".into(), |bytes| format!("{:.2} MB", bytes as f64 / 1e6));
                columns([name, &judgement.grade.to_string(), &unknown, &lost, &judgement.notes.join("; ")])
            }
            Err(error) => columns([name, "not run", "-", "-", &format!("{error:#}")]),
        }
    }

    fn has(&self, grade: Grade) -> bool {
        self.outcome.as_ref().is_ok_and(|(judgement, _)| judgement.grade == grade)
    }
}

fn columns([name, grade, unknown, lost, notes]: [&str; 5]) -> String {
    format!("{name:<26} {grade:<12} {unknown:>7} {lost:>9}  {notes}").trim_end().to_owned()
}

fn print_total(title: &str, rows: &[&Row<'_>]) {
    let count = |grade| format!("{} {grade}", rows.iter().filter(|row| row.has(grade)).count());
    let counts = [Grade::Right, Grade::PartlyRight, Grade::Wrong, Grade::Silent].map(count);
    println!("{:>3} {title:<15} {}", rows.len(), counts.join(", "));
}

pub fn print(rows: &[Row<'_>]) {
    println!("\n{}", columns(["case", "result", "unknown", "lost", "why"]));
    for row in rows {
        println!("{}", row.line());
    }
    println!();
    let (healthy, troubled): (Vec<_>, Vec<_>) = rows.iter().partition(|row| row.case.is_healthy());
    print_total("with a problem:", &troubled);
    print_total("healthy:", &healthy);
    print_total("in all:", &rows.iter().collect::<Vec<_>>());
}
