#include "config/load.h"
#include "net/address.h"
#include "support/files.h"
#include "support/streams.h"
#include "support/testing.h"

namespace gpuwire::test {
namespace {

std::string replaced(std::string text, const std::string& old, const std::string& fresh) {
  return text.replace(text.find(old), old.size(), fresh);
}

std::string error_in(const std::string& yaml) {
  return error_of([&] { parse_config(yaml); });
}

std::string error_with(const std::vector<std::string>& overrides) {
  return error_of([&] { loopback_config(overrides); });
}

TEST(Config, NamesTheFileLineKeyAndNearestSpelling) {
  const Scratch scratch;
  const std::string path = scratch.write(
      "typo.yaml", replaced(kLoopbackYaml, "  batch_size: 16\n", "  batch_sise: 16\n"));
  EXPECT_THAT(
      error_of([&] { load_config(path); }),
      HasSubstr(
          "config: " + path +
          ":20: interfaces[0].rx.queues[0].batch_sise: unknown key. Did you mean 'batch_size'?"));
}

TEST(Config, ReportsAllErrorsInOnePassWithoutEchoes) {
  std::string yaml = replaced(kLoopbackYaml, "kind: host", "kind: hots");
  yaml = replaced(yaml, "[packets]", "[pakets]");
  yaml = replaced(yaml, "payload_byte_offset", "payload_byte_ofset");
  yaml = replaced(yaml, "bit_width: 32", "bit_width: many");
  yaml = replaced(yaml, "type: queue, id: 0", "type: queue, id: 7");
  EXPECT_THAT(
      error_in(yaml),
      AllOf(HasSubstr("5 problems"), HasSubstr(":6: "), HasSubstr("'host'?"), HasSubstr(":21: "),
            HasSubstr("'packets'?"), HasSubstr(":26: "), HasSubstr(":31: "), HasSubstr(":34: ")));
}

TEST(Config, ReadsHoloscansRootAndShapes) {
  const std::string yaml = R"(
advanced_network:
  cfg:
    version: 1
    manager: dpdk
    memory_regions: [{name: rx, kind: host, num_bufs: 1024, buf_size: 2048}]
    interfaces:
      - name: port
        address: "0005:03:00.1"
        flow_isolation: true
        rx:
          - queues: [{name: q, id: 0, output_port: bench_rx_out, memory_regions: [rx]}]
            flows: [{name: f, id: 1, action: {type: queue, id: 0}, match: {udp_dst: 4096}}]
)";
  const Config config = parse_config(yaml);
  EXPECT_EQ(config.engine, Engine::dpdk);
  EXPECT_TRUE(config.interfaces[0].rx.flow_isolation);
  EXPECT_EQ(config.interfaces[0].rx.flows.size(), 1);
  EXPECT_THAT(error_in(replaced(yaml, "dpdk", "rivermax")),
              AllOf(HasSubstr(":5: manager"), HasSubstr("no rivermax engine")));
}

TEST(Config, TakesTheSchemeFromTheOlderProtocolKey) {
  const std::vector<std::string> older{
      "manager=socket",
      "interfaces.socket_config={mode: server, local_ip: 127.0.0.1, local_port: 9}"};
  const auto address_with = [&](const std::string& protocol) {
    return burst_config(older +
                        std::vector{"protocol=" + protocol, std::string("stream_type=socket")})
        .interfaces[0]
        .socket_config->local_addr;
  };
  EXPECT_EQ(address_with("tcp"), "tcp://127.0.0.1:9");
  EXPECT_EQ(address_with("UDP"), "udp://127.0.0.1:9");
  EXPECT_THAT(error_with(as_udp_server("127.0.0.1", 9) + std::vector<std::string>{"protocol=tcp"}),
              HasSubstr("but the protocol is tcp"));
}

TEST(Config, RefusesAMacAddressThatCannotMatch) {
  const std::string match = "interfaces.rx.flows.match.ethernet.dst=";
  EXPECT_THAT(error_with({match + "02:00:00"}), HasSubstr("match.ethernet.dst"));
  EXPECT_THAT(error_with(as_udp_server("127.0.0.1", 9) + std::vector{match + "02:00:00:00:00:02"}),
              HasSubstr("which a socket does not have"));
}

TEST(Config, RefusesARepeatedKey) {
  EXPECT_THAT(
      error_in(replaced(kLoopbackYaml, "    version: 1\n", "    version: 1\n    version: 1\n")),
      HasSubstr(":4: version: repeats the key on line 3"));
}

TEST(Config, ReadsTheFormsThatPeopleSave) {
  std::string yaml = replaced(kLoopbackYaml, "- {name: sent, kind: host, num_bufs: 256,",
                              "- &base {name: sent, kind: HOST, num_bufs: '0x100',");
  yaml = replaced(yaml, "{name: packets, kind: host, num_bufs: 1024, buf_size: 2048}",
                  "{name: packets, <<: *base, buf_size: \"99\"}");
  yaml = replaced(replaced(yaml, "[1]", "1"), "true", "True  ");
  std::string saved = "\xef\xbb\xbfmine: {a: 1, a: 2}\n";
  for (const char letter : replaced(yaml, "gpuwire", "daqiri"))
    saved += letter == '\n' ? "\r\n" : std::string(1, letter);

  const Config config = parse_config(saved);
  EXPECT_EQ(config.memory_regions[1].name, "packets");
  EXPECT_EQ(config.memory_regions[1].num_bufs, 256);
  EXPECT_EQ(config.memory_regions[1].buf_size, 99);
  EXPECT_TRUE(config.interfaces[0].rx.flow_isolation);
  EXPECT_THAT(config.interfaces[0].rx.reorder_configs[0].flow_ids, ElementsAre(1));
}

TEST(Config, ExplainsTextThatIsNoConfig) {
  EXPECT_THAT(error_in(""), HasSubstr("no 'gpuwire:' or 'daqiri:'"));
  EXPECT_THAT(error_in("gpuwier:\n  cfg: {}"), HasSubstr("Did you mean 'gpuwire'?"));
  EXPECT_THAT(error_in("gpuwire:\n\tcfg: {}"), HasSubstr(":2: indented with a tab"));
  EXPECT_THAT(error_in("gpuwire:\n  cfg: [1,\n"), HasSubstr("not valid YAML"));
  EXPECT_THAT(error_in("#\rgpuwire:\r  cfg:\u00a0{}"), HasSubstr(":3: has a no-break space"));
  EXPECT_THAT(error_in("gpuwire:\n  version: 1"), HasSubstr("Only 'cfg:' belongs here"));
  EXPECT_THAT(error_in("gpuwire:\n  cfg: 5"), HasSubstr("is a single value"));
  EXPECT_THAT(error_in(kLoopbackYaml + "---\nmore: 1"), HasSubstr("second YAML document"));
  EXPECT_THAT(error_of([] { load_config("."); }), HasSubstr("config: cannot read ."));
}

TEST(Config, RefusesAliasesThatExplodeOrLoop) {
  std::string yaml = "a0: &a0 [x, x, x, x]\n";
  for (int i = 1; i < 30; ++i) {
    const std::string last = "*a" + std::to_string(i - 1);
    yaml +=
        "a" + std::to_string(i) + ": &a" + std::to_string(i) + " [" + last + ", " + last + "]\n";
  }
  EXPECT_THAT(error_in(yaml), HasSubstr("too large"));
  EXPECT_THAT(error_in("a: &a [*a]"), HasSubstr("inside its own anchor"));
}

TEST(Config, ChecksEachRule) {
  const std::string queue = "interfaces.rx.queues.";
  const std::string flow = "interfaces.rx.flows.";
  const std::string stage = "interfaces.rx.reorder_configs.";
  const std::string counter = stage + "method.seq_packets_per_batch.sequence_number.";
  const std::vector<std::pair<std::string, std::string>> cases{
      {"version=2", "version: 2 is not a known version"},
      {"engine=socket", "does not carry stream_type: raw"},
      {"stream_type=socket", "socket_config: is missing"},
      {"debug=maybe", "'maybe' is not one of"},
      {"memory_regions.1.name=sent", "is also the name of item 0"},
      {"memory_regions.sent.num_bufs=0", "num_bufs: 0 is out of range"},
      {"memory_regions.sent.buf_size=-5", "'-5' is out of range"},
      {"memory_regions.sent.buf_size=1.5", "not a whole number"},
      {"memory_regions.sent.kind=", "kind: has no value"},
      {"interfaces=[]", "interfaces: is empty"},
      {queue + "batch_size=0", "batch_size: 0 is out of range"},
      {queue + "pacing_mbps=5", "is for send queues"},
      {queue + "poll_mode=direct", "batch_size: has no meaning with poll_mode: direct"},
      {queue + "memory_regions=[]", "memory_regions: is missing"},
      {flow + "match.udp_dst=70000", "is not a port"},
      {flow + "match.udp_dst=9-3", "is not a port"},
      {flow + "match.ipv4_src=1.2.3.256", "is not an IPv4 address"},
      {flow + "match={flex_item_id: 4, val: 1}", "there is no flex item 4"},
      {flow + "match={val: 1}", "flex_item_id: is missing"},
      {flow + "match.ecpri={}", "eCPRI frames have no IP"},
      {flow + "action.ids=[0]", "cannot stand beside id"},
      {flow + "action={type: vlan_pop}", "ends in exactly one queue action"},
      {flow + "action={type: vlan_push}", "is for tx flows"},
      {flow + "actions={type: queue, id: 0}", "cannot stand beside 'actions'"},
      {"interfaces.tx.flows={id: 1, action: {type: tunnel_encap}}", "tunnel: is missing"},
      {stage + "flow_ids=[9]", "has no flow 9"},
      {stage + "method={}", "needs exactly one of"},
      {stage + "packet_size=9000", "Set the region's buf_size to 36000"},
      {stage + "open_batches=0", "open_batches: 0 is out of range"},
      {stage + "data_types={input_type: fp64, output_type: fp32}", "fp64 is no input"},
      {stage + "data_types={input_type: int8, output_type: int12}", "int12 is no output"},
      {stage + "data_types={input_type: int8, output_type: fp32, scale: 0}",
       "scale: is out of range"},
      {counter + "bit_width=65", "bit_width: 65 is out of range"},
      {counter + "modulus=0x100000001", "modulus: 4294967297 is out of range"},
      {stage + "method={seq_batch_number: {sequence_number: {bit_offset: 0, bit_width: 4}, "
               "batch_number: {bit_offset: 8, bit_width: 5}}}",
       "must divide into batches"}};
  for (const auto& [change, expected] : cases) {
    EXPECT_THAT(error_with({change}), AllOf(HasSubstr("config: "), HasSubstr(expected))) << change;
  }
  EXPECT_THAT(error_with({stage + "reorder_type=cpu", "memory_regions.packets.kind=device"}),
              HasSubstr("the CPU cannot reach"));
  EXPECT_THAT(error_with({stage + "cyclic_sequence=true", counter + "bit_width=4"}),
              HasSubstr("cannot count to"));
  EXPECT_THAT(error_with({stage + "packet_size=7",
                          stage + "data_types={input_type: int16, output_type: fp32}"}),
              HasSubstr("not a whole number of int16"));
}

TEST(Config, ChecksWhatEachKindOfInterfaceCanDo) {
  const auto with = [](const std::string& scheme, const std::vector<std::string>& overrides) {
    const std::vector<std::string> socket{
        "stream_type=socket", "interfaces.rx.flows.match={}",
        "interfaces.socket_config={mode: server, local_addr: '" + scheme + "://127.0.0.1:9'}"};
    return error_of([&] { loopback_config(scheme.empty() ? overrides : socket + overrides); });
  };
  const std::string size = "interfaces.socket_config.message_size=";
  const std::string push = "{type: vlan_push, vlan_id: 1}";
  EXPECT_THAT(with("tcp", {}), HasSubstr("message_size: is missing"));
  EXPECT_THAT(with("tcp", {size + "2049"}), HasSubstr("more than the 2048 bytes"));
  EXPECT_EQ(with("tcp", {size + "2048"}), "no error");
  EXPECT_THAT(with("udp", {size + "8"}), HasSubstr("is for tcp://"));
  EXPECT_THAT(with("udp", {"interfaces.tx.flows={id: 1, action: " + push + "}"}),
              HasSubstr("which a socket does not have"));
  EXPECT_THAT(with("", {"interfaces.tx.flows={id: 1, actions: [&a " + push + ", *a, *a, *a]}"}),
              HasSubstr("more than 3"));
  EXPECT_THAT(with("", {"interfaces.tx.queues.memory_regions=[sent, sent, sent, sent, sent]"}),
              HasSubstr("more than 4"));
  EXPECT_THAT(
      with("",
           {"interfaces.rx.flows={id: 1, match: {ecpri: {}}, action: {type: queue, ids: [0, 0]}}"}),
      HasSubstr("no addresses or ports for RSS"));
  EXPECT_THAT(with("", {"interfaces.tx.queues.memory_regions=[sent, packets]",
                        "memory_regions.sent.kind=device", "memory_regions.packets.kind=device",
                        "memory_regions.packets.affinity=1"}),
              HasSubstr("another GPU"));
}

TEST(Config, AppliesOverridesByIndexOrNameWithOrWithoutTheRoot) {
  for (const std::string path :
       {"memory_regions.1", "memory_regions[1]", "memory_regions.packets", "cfg.memory_regions.1",
        "gpuwire.cfg.memory_regions.1", "daqiri.cfg.memory_regions.packets"}) {
    EXPECT_EQ(loopback_config({path + ".num_bufs=2K"}).memory_regions[1].num_bufs, 2048) << path;
  }
  EXPECT_THAT(error_with({"memory_regions.pakets.kind=host"}),
              HasSubstr("Did you mean 'packets'?"));
  EXPECT_THAT(error_with({"log_levl=warn"}), HasSubstr("--set log_levl: unknown key"));
  EXPECT_THAT(error_with({"version"}), HasSubstr("KEY.PATH=VALUE"));
  EXPECT_THAT(error_with({"version.x=1"}), HasSubstr("is a value"));
}

TEST(Config, TakesPlaceholdersAnywhereAsWarnings) {
  const Config config = loopback_config(
      {"interfaces.address=<0000:00:00.0>", "interfaces.rx.queues.cpu_core=<CORE>",
       "memory_regions.batches.num_bufs=<N>", "interfaces.rx.flows.match.udp_dst=<PORT>"});
  EXPECT_THAT(validate(config),
              AllOf(testing::SizeIs(4), testing::Each(HasSubstr("unfilled placeholder"))));
}

TEST(Config, ValidatesStructsFilledInCode) {
  Config config{.memory_regions = {{.name = "packets", .num_bufs = 64, .buf_size = 64}},
                .interfaces = {{.name = "a",
                                .address = "loopback",
                                .rx = {.queues = {{.memory_regions = {"packets"}}}}}}};
  EXPECT_THAT(validate(config), IsEmpty());
  config.interfaces[0].rx.queues[0].id = -1;
  EXPECT_THAT(error_of([&] { validate(config); }),
              HasSubstr("config: interfaces[0].rx.queues[0].id: -1 is out of range"));
}

TEST(Config, ReadsEveryFormOfSocketAddress) {
  const auto spelt = [](const char* text) {
    const auto endpoint = detail::parse_endpoint(text);
    return endpoint ? endpoint->to_string() : "invalid";
  };
  EXPECT_EQ(spelt("UDP://[::1]:5"), "udp://[::1]:5");
  EXPECT_EQ(spelt("rdma://host?engine=ibverbs"), "roce://host");
  for (const char* text : {"host:5", "http://a:5", "udp://:5", "udp://a:65536",
                           "udp://a:", "udp://::1:5", "udp://[::1", "udp://[::1]x5"}) {
    EXPECT_EQ(spelt(text), "invalid") << text;
  }
  const Config config = loopback_config(
      {"stream_type=socket",
       "interfaces.socket_config={mode: client, local_port: 7, remote_ip: '::1', remote_port: 8}"});
  EXPECT_EQ(config.interfaces[0].socket_config->remote_addr, "udp://[::1]:8");
  EXPECT_THAT(error_with({"stream_type=socket",
                          "interfaces.socket_config={mode: server, local_addr: 'udp://a'}"}),
              HasSubstr("needs a local address with a port"));
}

TEST(Config, ChecksTheCommandsSectionsButLeavesThemToApplications) {
  const Scratch scratch;
  const std::string path = scratch.write(
      "c.yaml", kLoopbackYaml + "bench_tx: {interface_name: port, payload_size: 100, mine: 1}\n");
  EXPECT_THAT(detail::load_document(path, {}).warnings,
              ElementsAre(HasSubstr("bench_tx[0].mine: unknown key")));
  for (const auto& [change, expected] :
       {std::pair("bench_tx.payload_size=5000", "the queue takes 2048"),
        std::pair("bench_tx.interface_name=prot", "Did you mean 'port'?"),
        std::pair("bench_tx.queue_id=3", "no queue 3"),
        std::pair("bench_tx.impair.loss=5", "not a probability"),
        std::pair("bench_tx.sequence_number_offset=97", "past the payload")}) {
    const std::vector<std::string> overrides{change};
    EXPECT_THAT(error_of([&] { detail::load_document(path, overrides); }), HasSubstr(expected));
    EXPECT_EQ(error_of([&] { load_config(path, overrides); }), "no error");
  }
}

}  // namespace
}  // namespace gpuwire::test
