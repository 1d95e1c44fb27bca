//! Line charts side by side, with one legend. They are opaque, so they read on dark pages too.

use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};

use crate::page::{Outcome, is_ours};

const COLORS: [RGBColor; 9] = [
    RGBColor(213, 94, 0),
    RGBColor(0, 158, 115),
    RGBColor(0, 114, 178),
    RGBColor(204, 121, 167),
    RGBColor(230, 159, 0),
    RGBColor(86, 180, 233),
    RGBColor(120, 94, 240),
    RGBColor(140, 86, 75),
    RGBColor(120, 120, 120),
];

pub struct Chart<'a> {
    pub x_title: &'a str,
    pub x_labels: Vec<String>,
    pub y_title: &'a str,
    pub is_logarithmic: bool,
    pub names: Vec<&'a str>,
    /// Each has a title, and for each name a value at each label.
    pub panels: Vec<(String, Vec<Vec<f64>>)>,
}

impl Chart<'_> {
    pub fn svg(&self) -> Outcome<String> {
        let mut svg = String::new();
        self.draw(SVGBackend::with_string(&mut svg, (900, 360)))?;
        Ok(svg)
    }

    fn draw(&self, backend: SVGBackend) -> Outcome {
        let root = backend.into_drawing_area();
        root.fill(&WHITE)?;
        let (plots, legend) = root.split_horizontally(705);
        let style = |line: usize| {
            COLORS[line].stroke_width(if is_ours(self.names[line]) || line == 0 { 3 } else { 1 })
        };

        let height = |value: f64| if self.is_logarithmic { value.log10() } else { value };
        let heights = self.panels.iter().flat_map(|panel| panel.1.concat()).map(height);
        let top = heights.fold(0.0, f64::max);
        let y_range = if self.is_logarithmic { 1.0..top.ceil() } else { 0.0..top * 1.05 };
        let y_labels = if self.is_logarithmic { top.ceil() as usize } else { 8 };
        let y_label = |&y: &f64| match self.is_logarithmic {
            true if y.fract() != 0.0 => String::new(),
            true => format!("{:.0}", 10_f64.powf(y)),
            false => format!("{y:.0}"),
        };

        for (area, (title, lines)) in
            plots.split_evenly((1, self.panels.len())).iter().zip(&self.panels)
        {
            let mut chart = ChartBuilder::on(area)
                .caption(title, ("sans-serif", 20))
                .margin(10)
                .margin_right(22)
                .x_label_area_size(42)
                .y_label_area_size(62)
                .build_cartesian_2d(0..self.x_labels.len() - 1, y_range.clone())?;
            chart
                .configure_mesh()
                .light_line_style(TRANSPARENT)
                .bold_line_style(BLACK.mix(0.1))
                .label_style(("sans-serif", 16))
                .x_desc(self.x_title)
                .x_label_formatter(&|&x| self.x_labels[x].clone())
                .y_desc(self.y_title)
                .y_labels(y_labels)
                .y_label_formatter(&y_label)
                .draw()?;
            for (line, values) in lines.iter().enumerate().rev() {
                let points = values.iter().map(|&value| height(value)).enumerate();
                chart.draw_series(LineSeries::new(points, style(line).filled()).point_size(2))?;
            }
        }

        let font = TextStyle::from(("sans-serif", 16)).pos(Pos::new(HPos::Left, VPos::Center));
        for (line, name) in self.names.iter().enumerate() {
            let y = 52 + 24 * line as i32;
            legend.draw(&PathElement::new([(0, y), (22, y)], style(line)))?;
            legend.draw_text(name, &font, (29, y))?;
        }
        Ok(root.present()?)
    }
}
