#include "inspect/plot.h"

#include <cmath>
#include <complex>
#include <numbers>

#include "report/chart.h"
#include "report/page_style.h"

namespace gpuwire::detail {
namespace {

/// Adds up amounts in equal spans of time.
class TimeBins {
 public:
  TimeBins(double first_ns, double last_ns, std::size_t count)
      : first_ns_(first_ns),
        width_ns_(std::max(last_ns - first_ns, 1.0) / static_cast<double>(count)),
        sums_(count) {}

  void add(std::int64_t ns, double amount) {
    const double place = (static_cast<double>(ns) - first_ns_) / width_ns_;
    sums_[static_cast<std::size_t>(
        std::clamp(place, 0.0, static_cast<double>(sums_.size() - 1)))] += amount;
  }

  Html draw(const std::string& title, const std::string& label, bool per_second) const {
    const bool in_seconds = width_ns_ * static_cast<double>(sums_.size()) > 2e9;
    Points points;
    for (std::size_t i = 0; i < sums_.size(); ++i) {
      points.emplace_back((static_cast<double>(i) + 0.5) * width_ns_ / (in_seconds ? 1e9 : 1e6),
                          sums_[i] * (per_second ? 1e9 / width_ns_ : 1));
    }
    return draw_chart({title,
                       in_seconds ? "Seconds" : "Milliseconds",
                       AxisScale::linear,
                       label,
                       AxisScale::linear,
                       "",
                       {{"", label, points}}});
  }

 private:
  double first_ns_;
  double width_ns_;
  std::vector<double> sums_;
};

Html draw_timeline(const FlowGroup& group, const Choice* choice) {
  const Heads heads = heads_of(group);
  if (heads.empty()) return {};
  const auto [first, last] = std::minmax_element(
      heads.begin(), heads.end(), [](auto* a, auto* b) { return a->time_ns < b->time_ns; });
  const std::size_t count = std::clamp<std::size_t>(heads.size() / 8, 8, 200);
  TimeBins arrivals(static_cast<double>((*first)->time_ns), static_cast<double>((*last)->time_ns),
                    count);
  TimeBins gaps = arrivals;
  for (const Head* head : heads) arrivals.add(head->time_ns, 1);
  Html html = arrivals.draw("Arrivals", "Packets a second", true);
  if (choice == nullptr) return html;
  for (const Trial::Loss& gap : choice->trial.gaps) {
    if (gap.time_ns <= (*last)->time_ns) gaps.add(gap.time_ns, static_cast<double>(gap.slots));
  }
  return html += gaps.draw("Gaps", "Missing slots", false);
}

std::vector<std::complex<double>> chosen_samples(const Trial& trial, const SampleView& view) {
  const std::size_t parts = trial.is_complex ? 2 : 1;
  std::vector<std::complex<double>> samples;
  for (std::size_t at = view.first * parts; at + parts <= trial.samples.size();
       at += view.stride * parts) {
    const std::complex<double> sample(trial.samples[at],
                                      trial.is_complex ? trial.samples[at + 1] : 0);
    samples.push_back(std::isfinite(std::norm(sample)) ? sample : 0);
  }
  return samples;
}

/// Welch's method with a Hann window. So few points need no fast transform.
Html draw_spectrum(const Trial& trial, const SampleView& view) {
  const std::vector<std::complex<double>> samples = chosen_samples(trial, view);
  const int length = static_cast<int>(std::min<std::size_t>(samples.size(), 512)) / 2 * 2;
  if (length < 16) return {};
  std::vector<std::complex<double>> turns(length);
  for (int i = 0; i < length; ++i) turns[i] = std::polar(1.0, -2 * std::numbers::pi * i / length);
  const std::size_t segments = std::min<std::size_t>(samples.size() / length, 128);
  const double unit = view.sample_rate >= 2e6 ? 1e6 : 1e3;
  Points points;
  for (int bin = trial.is_complex ? -length / 2 : 0; bin < length / 2; ++bin) {
    double power = 0;
    for (std::size_t segment = 0; segment < segments; ++segment) {
      std::complex<double> sum;
      for (int i = 0; i < length; ++i)
        sum += samples[segment * length + i] * (1 - turns[i].real()) *
               turns[(bin + length) * i % length];
      power += std::norm(sum / static_cast<double>(length)) / static_cast<double>(segments);
    }
    points.emplace_back((view.sample_rate > 0 ? view.sample_rate / unit : 1) * bin / length,
                        10 * std::log10(power + 1e-12));
  }
  return draw_chart({"Spectrum",
                     view.sample_rate == 0 ? "Cycles a sample"
                     : unit == 1e6         ? "MHz"
                                           : "kHz",
                     AxisScale::span,
                     "Power (dB)",
                     AxisScale::span,
                     "",
                     {{"", "The first samples of the first source", points}}});
}

/// Shrunk by averaging, with one path for each shade of grey.
Html draw_picture(const Trial& trial, const SampleView& view) {
  constexpr std::size_t kShades = 64;
  constexpr std::size_t kLongestSide = 320;
  const std::vector<std::complex<double>> samples = chosen_samples(trial, view);
  const std::size_t width = samples.size() / view.rows;
  if (width == 0) return {};
  const std::size_t across = ceil_div(width, kLongestSide);
  const std::size_t down = ceil_div(view.rows, kLongestSide);
  const std::size_t columns = width / across;
  std::vector<double> cells(columns * (view.rows / down));
  for (std::size_t y = 0; y < view.rows / down * down; ++y) {
    for (std::size_t x = 0; x < columns * across; ++x) {
      const std::complex<double> sample = samples[y * width + x];
      cells[y / down * columns + x / across] += trial.is_complex ? std::abs(sample) : sample.real();
    }
  }
  const auto [darkest, brightest] = std::minmax_element(cells.begin(), cells.end());
  std::vector<std::string> paths(kShades);
  for (std::size_t i = 0; i < cells.size(); ++i) {
    const double shade =
        (cells[i] - *darkest) / std::max(*brightest - *darkest, 1e-30) * (kShades - 1);
    paths[static_cast<std::size_t>(shade)] += fmt::format("M{} {}h1", i % columns, i / columns);
  }
  Html shapes;
  for (std::size_t shade = 0; shade < kShades; ++shade) {
    shapes += Html::of(R"svg(<path stroke="hsl(0 0% {:.1f}%)" d="{}"/>)svg",
                       100.0 * static_cast<double>(shade) / (kShades - 1), paths[shade]);
  }
  const auto rows_shown = view.rows / down;
  return Html::of(
      R"(<figure><figcaption>{0}</figcaption><svg viewBox="0 -0.5 {1} {2}" role="img" )"
      R"(aria-label="{0}" shape-rendering="crispEdges" preserveAspectRatio="none" )"
      R"(style="aspect-ratio:{3:.3f}">{4}</svg></figure>)",
      view.of_one_slot ? "First heap" : "First frame", static_cast<double>(columns),
      static_cast<double>(rows_shown),
      std::clamp(static_cast<double>(width) / static_cast<double>(view.rows), 0.75, 4.0), shapes);
}

}  // namespace

std::string plot_flow(const SurveyedFlow& flow, const Choice* choice) {
  Html facts;
  Html figures = draw_timeline(choice != nullptr ? choice->group : FlowGroup{&flow}, choice);
  if (choice != nullptr) {
    const SampleView& view = choice->proposal.view;
    for (const auto& [topic, text] : choice->proposal.facts)
      facts += Html::of("<li>{}: {}</li>", topic, text);
    for (const std::string& doubt : choice->doubts())
      facts += Html::of(R"(<li class="bad">Unsure: {}</li>)", doubt);
    if (view.kind == SampleView::Kind::spectrum) figures += draw_spectrum(choice->trial, view);
    if (view.kind == SampleView::Kind::picture) figures += draw_picture(choice->trial, view);
  }
  return draw_page(fmt::format("{} to {}", flow.protocol, flow.destination),
                   Html::of(R"(<ul>{}</ul><div class="charts">{}</div>)", facts, figures));
}

}  // namespace gpuwire::detail
