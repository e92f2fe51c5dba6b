#include "report/chart.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <map>
#include <span>

namespace gpuwire::detail {
namespace {

// Okabe and Ito's colours, which readers with colour blindness can tell apart, and a grey.
constexpr std::array kColours{"#0072b2", "#d55e00", "#009e73", "#cc79a7",
                              "#e69f00", "#56b4e9", "#6b6b6b", "#882255"};
constexpr double kWidth = 560;
constexpr double kHeight = 320;
constexpr double kLeft = 62;
constexpr double kRight = kWidth - 28;
constexpr double kTop = 12;
constexpr double kBottom = kHeight - 44;
constexpr std::size_t kMostMarks = 64;

Axis fit_axis(AxisScale scale, std::span<const Series> all, double Points::value_type::* part) {
  double least = INFINITY;
  double most = -INFINITY;
  for (const Series& series : all) {
    for (const Points* points : {&series.points, &series.dashed}) {
      for (const auto& point : *points) {
        least = std::min(least, point.*part);
        most = std::max(most, point.*part);
      }
    }
  }
  return {scale, least, most};
}

class Plot {
 public:
  Plot(const Chart& chart, std::span<const Series> series)
      : chart_(chart),
        series_(series),
        x_(fit_axis(chart.x_scale, series, &Points::value_type::first)),
        y_(fit_axis(chart.y_scale, series, &Points::value_type::second)) {}

  Html draw() const {
    Html lines;
    Html legend;
    bool has_dashes = false;
    for (std::size_t i = 0; i < series_.size(); ++i) {
      const Series& series = series_[i];
      const char* const colour = kColours[i % kColours.size()];
      lines += Html::of(R"(<g color="{}">{}{}</g>)", colour,
                        line(series.dashed, "dashed", series.label + ", " + chart_.dashed_title),
                        line(series.points, "solid", series.label));
      legend += Html::of(R"(<li><i style="color:{}"></i>{}</li>)", colour, series.label);
      has_dashes = has_dashes || !series.dashed.empty();
    }
    if (has_dashes) legend += Html::of(R"(<li><i class="dashed"></i>{}</li>)", chart_.dashed_title);
    return Html::of(R"(<figure><figcaption>{0}</figcaption>)"
                    R"(<svg viewBox="0 0 {1} {2}" role="img" aria-label="{0}">{3}{4}</svg>)"
                    "<ul>{5}</ul></figure>\n",
                    chart_.title, kWidth, kHeight, grid(), lines, legend);
  }

 private:
  static double across(double place) { return kLeft + place * (kRight - kLeft); }
  static double down(double place) { return kBottom - place * (kBottom - kTop); }

  Html grid() const {
    Html html;
    for (const Axis::Tick& tick : x_.ticks()) {
      html += Html::of(
          R"(<path class="grid" d="M{0:.1f} {1}V{2}"/><text x="{0:.1f}" y="{3}">{4}</text>)",
          across(tick.place), kTop, kBottom, kBottom + 17, tick.label);
    }
    for (const Axis::Tick& tick : y_.ticks()) {
      html += Html::of(R"(<path class="grid" d="M{0} {1:.1f}H{2}"/>)"
                       R"(<text class="left" x="{3}" y="{1:.1f}" dy="4">{4}</text>)",
                       kLeft, down(tick.place), kRight, kLeft - 6, tick.label);
    }
    html += Html::of(
        R"svg(<text x="{}" y="{}">{}</text><text transform="translate(13 {}) rotate(-90)">{}</text>)svg",
        across(0.5), kHeight - 6, chart_.x_title, down(0.5), chart_.y_title);
    return html;
  }

  Html line(const Points& points, const char* style, const std::string& label) const {
    if (points.empty()) return {};
    const bool is_dashed = std::string_view(style) == "dashed";
    Html path;
    Html marks;
    for (const auto& [x, y] : points) {
      const double left = across(x_.place(x));
      const double top = down(y_.place(y));
      path += Html::of("{:.1f},{:.1f} ", left, top);
      if (points.size() == 1 && is_dashed)
        path = Html::of("{0:.1f},{2:.1f} {1:.1f},{2:.1f}", left - 24, left + 24, top);
      if (points.size() > kMostMarks || is_dashed) continue;
      marks +=
          Html::of(R"(<circle cx="{:.1f}" cy="{:.1f}" r="{}"><title>{}: {} at {}</title></circle>)",
                   left, top, points.size() > 20 ? 1.6 : 2.8, label,
                   Axis::label_of(chart_.y_scale, y), Axis::label_of(chart_.x_scale, x));
    }
    return Html::of(R"(<polyline class="{}" points="{}"><title>{}</title></polyline>{})", style,
                    path, label, marks);
  }

  const Chart& chart_;
  std::span<const Series> series_;
  Axis x_;
  Axis y_;
};

}  // namespace

Html draw_chart(Chart chart) {
  std::map<std::string, std::size_t> places;
  std::vector<std::vector<Series>> groups;
  for (Series& series : chart.series) {
    for (Points* points : {&series.points, &series.dashed}) {
      std::erase_if(*points, [&](const auto& point) {
        return !Axis::can_show(chart.x_scale, point.first) ||
               !Axis::can_show(chart.y_scale, point.second);
      });
      std::sort(points->begin(), points->end());
    }
    if (series.points.empty() && series.dashed.empty()) continue;
    const auto [place, is_new] = places.try_emplace(series.group, groups.size());
    if (is_new) groups.emplace_back();
    groups[place->second].push_back(std::move(series));
  }
  Html figures;
  std::vector<Series> together;
  for (std::size_t i = 0; i < groups.size(); ++i) {
    together.insert(together.end(), groups[i].begin(), groups[i].end());
    if (i + 1 < groups.size() && together.size() + groups[i + 1].size() <= kColours.size())
      continue;
    figures += Plot(chart, together).draw();
    together.clear();
  }
  return figures;
}

}  // namespace gpuwire::detail
