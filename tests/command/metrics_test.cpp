// `gpuwire run --metrics`, scraped by Prometheus itself.

#include <csignal>
#include <filesystem>

#include "support/command.h"
#include "support/sockets.h"
#include "support/streams.h"
#include "support/testing.h"

namespace gpuwire::test {
namespace {

/// On the PATH, or where scripts/fetch-prometheus put it.
std::string tool(const std::string& name) {
  return is_installed(name) ? name : "build/prometheus/usr/bin/" + name;
}

TEST(Metrics, PrometheusScrapesTheClosingCounts) {
  SKIP_WITHOUT_PROGRAM(tool("prometheus"));
  SKIP_WITHOUT_PROGRAM(tool("promtool"));
  const Scratch scratch;
  const std::uint16_t port = free_port();
  const std::string served = "127.0.0.1:" + std::to_string(free_tcp_port());
  const std::string name = "a\"b\\c\n} é";
  const std::string quoted = R"("a\"b\\c\n} é")";
  Process run(gpuwire_with(words("run " + scratch.write("c.yaml", kLoopbackYaml) +
                                 " --seconds 100 --metrics " + served)) +
              setting(as_udp_server("127.0.0.1", port)) + setting({"interfaces.name=" + quoted}));
  run.wait_for("running for");
  const Peer peer;
  for (const std::uint32_t counter : {0, 1, 1, 3, 8, 9, 10, 11}) peer.send(port, counted(counter));
  peer.send(port, Bytes(3000));

  const std::string web = "127.0.0.1:" + std::to_string(free_tcp_port());
  const Process prometheus(
      {tool("prometheus"), "--web.listen-address=" + web,
       "--storage.tsdb.path=" + scratch.path("data"),
       "--config.file=" +
           edited(scratch, "examples/monitoring/prometheus.yaml", {{"127.0.0.1:9464", served}})});
  const auto ask = [&](const std::string& query) {
    const Outcome answer =
        Process({tool("promtool"), "query", "instant", "-o", "json", "http://" + web, query})
            .finish();
    return Json(answer.status == 0 ? answer.out : "{}");
  };
  ASSERT_TRUE(
      eventually([&] { return ask("rate(gpuwire_rx_packets_total[1m])")["/0/value/1"] == "0"; }));
  EXPECT_EQ(ask("gpuwire_rx_packets_total")["/0/metric/interface"], name);
  EXPECT_EQ(ask("gpuwire_reorder_placed_total")["/0/metric/stage"], "samples");
  std::map<std::string, std::string> scraped;
  for (const auto& [pointer, metric] : std::map<std::string, std::string>{
           {"/rx/0/packets", "rx_packets_total{queue='0'}"},
           {"/rx/0/bytes", "rx_bytes_total"},
           {"/rx/0/dropped/oversize", "rx_dropped_total{reason='oversize'}"},
           {"/tx/0/packets", "tx_packets_total"},
           {"/reorder/0/placed", "reorder_placed_total"},
           {"/reorder/0/duplicate", "reorder_duplicate_total"}}) {
    scraped[pointer] = ask("gpuwire_" + metric)["/0/value/1"];
  }

  const Json dashboard(read_text(
      edited(scratch, "examples/monitoring/grafana-dashboard.json", {{"$__rate_interval", "1m"}})));
  int queries = 0;
  for (int i = 0; i < 100; ++i) {
    const std::string query = dashboard["/panels/" + std::to_string(i / 10) + "/targets/" +
                                        std::to_string(i % 10) + "/expr"];
    if (query == "absent") continue;
    EXPECT_NE(ask(query)["/0/value/1"], "absent") << query;
    ++queries;
  }
  EXPECT_EQ(queries, 14);

  run.signal(SIGINT);
  const Outcome outcome = run.finish();
  EXPECT_THAT(outcome.out,
              AllOf(HasSubstr("packets=8 bytes=96 "), HasSubstr("dropped_oversize=1")));
  for (const auto& [pointer, value] : scraped) EXPECT_EQ(value, outcome.json[pointer]) << pointer;
}

TEST(Metrics, TheCollectorsScrapeConfigIsOneThatPrometheusAccepts) {
  SKIP_WITHOUT_PROGRAM(tool("promtool"));
  const Scratch scratch;
  const std::string text = read_text("examples/monitoring/otel-collector.yaml");
  const std::size_t start = text.find("      scrape_configs:");
  const std::string part =
      scratch.write("part.yaml", text.substr(start, text.find("exporters:") - start));
  EXPECT_EQ(Process({tool("promtool"), "check", "config", part}).finish().status, 0);
}

TEST(Metrics, AnAddressInUseIsNamed) {
  const std::string served = "127.0.0.1:" + std::to_string(free_tcp_port());
  const auto command = words("run examples/ecpri.yaml --seconds 20 --metrics " + served);
  const Process first(gpuwire_with(command));
  first.wait_for("metrics are at http://" + served + "/metrics");
  EXPECT_THAT(run_gpuwire(command).err, HasSubstr("cannot listen at " + served));
}

}  // namespace
}  // namespace gpuwire::test
