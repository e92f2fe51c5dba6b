#include "config/load.h"
#include "support/streams.h"
#include "support/testing.h"

namespace gpuwire::test {
namespace {

TEST(Roce, TheBenchSectionsAndRegionNamesCompleteAConfig) {
  const detail::Document document = detail::parse_document(R"(gpuwire:
  cfg:
    stream_type: socket
    memory_regions:
    - {name: RX_SERVER, kind: host, num_bufs: 20, buf_size: 1000}
    - {name: TX_CLIENT, kind: host, num_bufs: 20, buf_size: 1000}
    - {name: RX_CLIENT, kind: host, num_bufs: 20, buf_size: 1000}
    interfaces:
    - name: port
      socket_config: {mode: client, local_addr: "roce://192.0.2.2"}
      rx: {queues: [{id: 0}]}
      tx: {queues: [{id: 0}]}
rdma_bench_client: {send: true, receive: true, server_address: 192.0.2.1, server_port: 7,
                    message_size: 600, tx_depth: 128, rx_depth: 9}
rdma_bench_server: {receive: true}
)",
                                                           {});
  const InterfaceConfig& port = document.config.interfaces[0];
  EXPECT_EQ(port.socket_config->remote_addr, "roce://192.0.2.1:7");
  EXPECT_EQ(port.socket_config->max_payload_size, 600);
  EXPECT_EQ(port.roce_config->rx_depth, 9);
  EXPECT_EQ(port.tx.queues[0].batch_size, 10);
  EXPECT_THAT(port.tx.queues[0].memory_regions, ElementsAre("TX_CLIENT"));
  EXPECT_THAT(port.rx.queues[0].memory_regions, ElementsAre("RX_CLIENT"));
  EXPECT_THAT(document.warnings, ElementsAre(HasSubstr("rdma_bench_server: is left out")));
}

TEST(Roce, WhatOnlyItCanDoIsRefusedOnOtherEngines) {
  Stream stream(burst_config());
  EXPECT_THAT(error_of([&] { stream.expose("port", "packets"); }), HasSubstr("is not RoCE"));
  TxBurst burst = stream.tx("port").acquire(kMaxWait).value();
  burst.append(100);
  burst.write_to({4096, 1});
  stream.tx("port").send(std::move(burst));
  ASSERT_TRUE(stream.tx("port").flush(kMaxWait));
  EXPECT_EQ(stream.tx("port").counters().unsent, 1);
}

}  // namespace
}  // namespace gpuwire::test
