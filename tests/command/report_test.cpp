// `gpuwire report`, as headless Chromium lays its page out.

#include <filesystem>

#include "support/command.h"
#include "support/results.h"
#include "support/testing.h"

namespace gpuwire::test {
namespace {

// Replaces the page with JSON about it. Places are shares of the plot's width and height.
constexpr const char* kProbe = R"(<script>
const all = (within, what) => [...within.querySelectorAll(what)];
const chart = figure => {
  const grid = all(figure, '.grid').map(line => line.getBBox());
  const across = grid.find(box => box.width > 0), down = grid.find(box => box.height > 0);
  const lines = style => all(figure, 'polyline.' + style).map(line => [...line.points].map(
      point => [(point.x - across.x) / across.width, 1 - (point.y - down.y) / down.height]));
  const inside = place => place > -0.001 && place < 1.001;
  return [figure.firstChild.textContent, {
    solid: lines('solid'), dashed: lines('dashed'), legend: figure.lastChild.innerText,
    labels: all(figure, 'text').map(text => text.textContent).join('|'),
    fits: figure.offsetHeight > 200 && [lines('solid'), lines('dashed')].flat(3).every(inside)}];
};
addEventListener('load', () => document.body.textContent = 'BEGIN' + JSON.stringify({
  text: document.body.innerText,
  scripts: all(document, 'script').length,
  links: all(document, '[src], [href], [onerror], [onload]').length,
  marked: all(document, '.bad, .differs th').map(item => item.textContent).join('|'),
  overflows: document.documentElement.scrollWidth > innerWidth,
  ...Object.fromEntries(all(document, 'figure').map(chart))}).replace(
      /[<>&]/g, letter => '\\u00' + letter.charCodeAt(0).toString(16)) + 'END');
</script>)";

class ReportPage : public testing::Test {
 protected:
  void SetUp() override { SKIP_WITHOUT_PROGRAM("chromium"); }

  /// The page's policy is taken out, so that the probe runs, and so would a script that got in.
  Json show(const std::vector<std::string>& results) const {
    const Outcome made = run_gpuwire(words("report -o " + page_) + results);
    EXPECT_EQ(made.status, 0) << made.err;
    EXPECT_THAT(read_text(page_), HasSubstr("default-src 'none'"));
    const std::string probed =
        edited(scratch_, page_, {{"Content-Security-Policy", "none"}, {"</html>", kProbe}});
    const std::string dom =
        Process(words("chromium --headless --no-sandbox --disable-gpu --disable-dev-shm-usage "
                      "--disable-background-networking --dump-dom --user-data-dir=" +
                      scratch_.path("profile") + " file://" + probed) +
                std::vector<std::string>{"--host-resolver-rules=MAP * ~NOTFOUND"})
            .finish()
            .out;
    const std::size_t begin = dom.find("BEGIN") + 5;
    const Json page(dom.substr(begin, dom.rfind("END") - begin));
    EXPECT_EQ(page["/scripts"], "1");
    EXPECT_EQ(page["/links"], "0");
    EXPECT_EQ(page["/overflows"], "false");
    return page;
  }

  std::string result_of(const std::string& name, const std::string& line) const {
    const Outcome outcome =
        Process(words(program("gpuwire") + " " + line + " --json " + scratch_.path(name))).finish();
    EXPECT_EQ(outcome.status, 0) << outcome.err;
    return scratch_.path(name);
  }

  Scratch scratch_;
  Scratch pages_;
  const std::string page_ = pages_.path("page.html");
};

TEST_F(ReportPage, DrawsRealRunsOfSeveralCommands) {
  const Json page =
      show({result_of("x.json",
                      "bench xfer --local --mem-type cpu --all --sweep-start-size 1024 "
                      "--sweep-max-size 4096 --iters 200"),
            result_of("r.json", "run examples/small_packets.yaml --portable --seconds 1")});
  for (const std::string title : {"Bandwidth by size", "Median latency by size",
                                  "Latency by percentile", "Rate over time", "Loss over time"}) {
    EXPECT_EQ(page["/" + title + "/fits"], "true") << title;
    EXPECT_NE(page["/" + title + "/solid/0/1/0"], "absent") << title;
  }
  EXPECT_THAT(page["/text"], AllOf(HasSubstr("Packets received"), HasSubstr("Environment")));
}

TEST_F(ReportPage, RunsOverlayEachWithItsLimit) {
  const auto file = [&](const std::string& name, double rate) {
    const std::string limit = R"(, "limit_gb_per_s": 8)";
    return scratch_.write(
        name + ".json",
        result_text("bench reorder", rate_row(256, 1, limit) + "," + rate_row(1024, rate, limit),
                    R"("gpu": "G", "cpu": ")" + name + "\""));
  };
  const Json page = show({file("before", 2), file("after", 4)});
  const std::string chart = "/Bandwidth by size/";
  const double limit = page.number(chart + "dashed/0/1/1");
  EXPECT_NEAR(page.number(chart + "solid/0/1/1") / limit, 0.25, 0.01);
  EXPECT_NEAR(page.number(chart + "solid/1/1/1") / limit, 0.5, 0.01);
  EXPECT_EQ(page[chart + "legend"], "before\nafter\nthe limit");
  EXPECT_EQ(page["/marked"], "cpu");
}

TEST_F(ReportPage, EachNineOfTheTailGetsTheSameRoom) {
  const Json page = show({scratch_.write(
      "a.json", result_text("bench raw-lat",
                            R"({"frame_bytes": 64, "latency_curve": {"percent": [0, 90, 99, 99.9],)"
                            R"( "us": [1, 10, 100, 1000]}})"))});
  const std::string chart = "/Latency by percentile/";
  for (int i = 0; i < 4; ++i) {
    for (const char* axis : {"/0", "/1"})
      EXPECT_NEAR(page.number(chart + "solid/0/" + std::to_string(i) + axis), i / 3.0, 0.01);
  }
  EXPECT_THAT(page[chart + "labels"], HasSubstr("90%|99%|99.9%"));
}

TEST_F(ReportPage, WarningsThatDifferInNumbersAreGrouped) {
  const std::string result =
      result_text("bench reorder", rate_row(64, 1), R"("cpu": "A")",
                  R"(, "warnings": ["64 B drifted by 11%", "128 B drifted by 12.5%", "no GPU"])");
  const std::string text =
      show({scratch_.write("a.json", result), scratch_.write("b.json", result)})["/text"];
  EXPECT_THAT(text, AllOf(HasSubstr("all 2 runs: 64 B drifted"), HasSubstr("1 more like it"),
                          HasSubstr("all 2 runs: no GPU")));
  EXPECT_EQ(text.find("drifted"), text.rfind("drifted"));
}

TEST_F(ReportPage, TextStaysText) {
  const std::string evil = "</title></svg><img src=x onerror=1><script>1</script>'&lt;{0}";
  const std::string quoted = "\"" + evil + "\"";
  const Json page =
      show({scratch_.write("<b onload=1>.json",
                           result_text("bench reorder",
                                       rate_row(64, 1, ", \"convert\": " + quoted) + "," +
                                           rate_row(64, 2, ", " + quoted + ": 1"),
                                       quoted + ": " + quoted, ", \"warnings\": [" + quoted + "]")),
            scratch_.write("b.json", result_text(evil, ""))});
  EXPECT_THAT(page["/text"], HasSubstr("<b onload=1>: " + evil));
  EXPECT_THAT(page["/Bandwidth by size/legend"], HasSubstr(evil));
}

TEST_F(ReportPage, MarksLossAndLeavesOutWhatCannotBeDrawn) {
  const Json page = show(
      {scratch_.write(
           "a.json",
           result_text("run", "", "", R"(, "rx": [{"packets": 5, "dropped": {"kernel": 77}}])")),
       scratch_.write("b.json", result_text("bench reorder",
                                            rate_row(0, 1) + "," + rate_row(64, -1) + "," +
                                                rate_row(128, 1e300) + "," + rate_row(256, 3)))});
  EXPECT_EQ(page["/marked"], "77");
  EXPECT_EQ(page["/Bandwidth by size/fits"], "true");
}

TEST(ReportCommand, ABadResultOrOutputLeavesTheFilesAsTheyWere) {
  const Scratch scratch;
  const std::string page = scratch.write("page.html", "old");
  const std::string good = scratch.write("good.json", result_text("run", ""));
  EXPECT_THAT(run_gpuwire({"report", good, scratch.write("cut.json", "{"), "-o", page}).err,
              HasSubstr("cut.json is damaged"));
  EXPECT_EQ(read_text(page), "old");
  EXPECT_NE(run_gpuwire({"report", good, "-o", good}).status, 0);
  EXPECT_EQ(read_text(good), result_text("run", ""));
}

}  // namespace
}  // namespace gpuwire::test
