//! The plot of the manual. It is opaque, so it reads on dark pages too.

use std::error::Error;
use std::path::Path;

use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};

use crate::peers::{PHASE_SECONDS, PHASES, STEP_SECONDS, Series};

const COLORS: [RGBColor; 4] =
    [RGBColor(120, 120, 120), RGBColor(0, 158, 115), RGBColor(0, 114, 178), RGBColor(213, 94, 0)];
const TITLES: [&str; 3] = ["limit", "calls a second", "mean latency, ms"];
const WIDTH: i32 = 900;
const LEFT: i32 = 75;
const RIGHT: i32 = 15;

pub fn draw(path: &Path, series: &[Series]) -> Result<(), Box<dyn Error>> {
    let root = SVGBackend::new(path, (WIDTH as u32, 720)).into_drawing_area();
    root.fill(&WHITE)?;
    let (top, panels) = root.split_vertically(55);
    let font = ("sans-serif", 16).into_font();
    for (index, ((name, _), color)) in series.iter().zip(COLORS).enumerate() {
        let x = LEFT + 120 + 150 * index as i32;
        top.draw(&PathElement::new([(x, 15), (x + 25, 15)], color.stroke_width(3)))?;
        top.draw_text(
            name,
            &font.color(&BLACK).pos(Pos::new(HPos::Left, VPos::Center)),
            (x + 32, 15),
        )?;
    }
    for (index, (name, _)) in PHASES.iter().enumerate() {
        let x = LEFT + (WIDTH - LEFT - RIGHT) * (2 * index as i32 + 1) / (2 * PHASES.len() as i32);
        top.draw_text(
            name,
            &font.color(&BLACK).pos(Pos::new(HPos::Center, VPos::Center)),
            (x, 45),
        )?;
    }
    let seconds = PHASES.len() * PHASE_SECONDS;
    for (figure, panel) in panels.split_evenly((3, 1)).iter().enumerate() {
        let values =
            || series.iter().flat_map(|(_, points)| points.iter().map(move |point| point[figure]));
        let range = 0.8 * values().fold(f64::MAX, f64::min)..1.25 * values().fold(0.0, f64::max);
        let turns: Vec<_> = (0..=seconds).step_by(PHASE_SECONDS).collect();
        let mut chart = ChartBuilder::on(panel)
            .margin_right(RIGHT)
            .x_label_area_size(if figure == 2 { 42 } else { 26 })
            .y_label_area_size(LEFT)
            .build_cartesian_2d((0..seconds).with_key_points(turns), range.log_scale())?;
        chart
            .configure_mesh()
            .light_line_style(TRANSPARENT)
            .label_style(font.clone())
            .y_label_formatter(&label)
            .y_desc(TITLES[figure])
            .x_desc(if figure == 2 { "seconds" } else { "" })
            .draw()?;
        for ((_, points), color) in series.iter().zip(COLORS) {
            let line = points
                .iter()
                .enumerate()
                .map(|(step, point)| ((step + 1) * STEP_SECONDS, point[figure]));
            chart.draw_series(LineSeries::new(line, color.stroke_width(2)))?;
        }
    }
    Ok(root.present()?)
}

/// On a logarithmic axis, labels for 6 to 9 would overlap.
fn label(value: &f64) -> String {
    let text = format!("{value:.0}");
    if text.starts_with(['1', '2', '5']) { text } else { String::new() }
}
