// Which key fills which member.

#include "config/schema.h"

#include "net/address.h"

namespace gpuwire {

// In this namespace so that detail::read finds them by their second argument.
using detail::Fields;

void read_fields(Fields& fields, MemoryRegionConfig& region) {
  fields.required("name", region.name);
  fields.required("kind", region.kind);
  fields.optional("affinity", region.affinity);
  fields.required("num_bufs", region.num_bufs);
  fields.required("buf_size", region.buf_size);
  fields.optional("access", region.access);
}

void read_fields(Fields& fields, QueueConfig& queue) {
  fields.optional("name", queue.name);
  fields.required("id", queue.id);
  fields.optional("memory_regions", queue.memory_regions);
  fields.optional("batch_size", queue.batch_size);
  fields.optional("cpu_core", queue.cpu_core);
  fields.optional("timeout_us", queue.timeout_us);
  fields.optional("poll_mode", queue.poll_mode);
  fields.optional("offloads", queue.offloads);
  fields.optional("pacing_mbps", queue.pacing_mbps);
  fields.take("output_port");  // A port of Holoscan's operator, which means nothing here.
}

void read_fields(Fields& fields, EcpriMatch& ecpri) {
  fields.optional("msg_type", ecpri.msg_type);
  fields.optional("pc_id", ecpri.pc_id);
  fields.optional("rtc_id", ecpri.pc_id);
  if (fields.has("pc_id") && fields.has("rtc_id")) {
    fields.error("rtc_id", "is another name for pc_id", "Keep one.");
  }
}

void read_fields(Fields& fields, EthernetMatch& ethernet) {
  fields.optional("src", ethernet.src);
  fields.optional("dst", ethernet.dst);
}

void read_fields(Fields& fields, FlexMatch& test) {
  fields.required("flex_item_id", test.flex_item_id);
  fields.required("val", test.val);
  fields.optional("mask", test.mask);
}

void read_fields(Fields& fields, FlowMatch& match) {
  fields.optional("ethernet", match.ethernet);
  fields.optional("udp_src", match.udp_src);
  fields.optional("udp_dst", match.udp_dst);
  fields.optional("ipv4_src", match.ipv4_src);
  fields.optional("ipv4_dst", match.ipv4_dst);
  fields.optional("ipv4_len", match.ipv4_len);
  fields.optional("flex_item_id", match.flex_item_id);
  if (fields.has("flex_item_id")) {
    fields.required("val", match.val);
  } else {
    fields.optional("val", match.val);
  }
  fields.optional("mask", match.mask);
  if (fields.has("val") || fields.has("mask")) fields.required("flex_item_id", match.flex_item_id);
  fields.optional("flex_items", match.flex_items);
  if (fields.has("ecpri")) match.ecpri.emplace();  // With no keys, it matches all eCPRI.
  fields.optional("ecpri", match.ecpri);
}

void read_fields(Fields& fields, TunnelConfig& tunnel) {
  fields.required("type", tunnel.type);
  fields.optional("outer_eth_src", tunnel.outer_eth_src);
  fields.optional("outer_eth_dst", tunnel.outer_eth_dst);
  fields.optional("outer_ipv4_src", tunnel.outer_ipv4_src);
  fields.optional("outer_ipv4_dst", tunnel.outer_ipv4_dst);
  fields.optional("vni", tunnel.vni);
  fields.optional("outer_udp_src", tunnel.outer_udp_src);
  fields.optional("outer_udp_dst", tunnel.outer_udp_dst);
  fields.optional("gre_protocol", tunnel.gre_protocol);
  fields.optional("tni", tunnel.tni);
  fields.optional("flow_id", tunnel.flow_id);
}

void read_fields(Fields& fields, FlowAction& action) {
  fields.required("type", action.type);
  fields.optional("id", action.id);
  fields.optional("ids", action.ids);
  fields.optional("vlan_id", action.vlan_id);
  fields.optional("pcp", action.pcp);
  fields.optional("dei", action.dei);
  fields.optional("ethertype", action.ethertype);
  fields.optional("tunnel", action.tunnel);
}

void read_fields(Fields& fields, FlowConfig& flow) {
  fields.optional("name", flow.name);
  fields.required("id", flow.id);
  fields.optional("match", flow.match);
  fields.optional("actions", flow.actions);
  if (const auto action = fields.take("action")) {
    if (fields.has("actions")) action->error("cannot stand beside 'actions'", "Keep one.");
    // Read as `actions`, so that validation finds its lines under the path it knows.
    const std::string path = detail::child_path(fields.value().path(), "actions");
    read(detail::Value(action->node(), path, action->context()), flow.actions);
  }
}

void read_fields(Fields& fields, FlexItemConfig& item) {
  fields.optional("name", item.name);
  fields.required("id", item.id);
  fields.optional("udp_dst_port", item.udp_dst_port);
  fields.required("offset", item.offset);
}

void read_fields(Fields& fields, RxConfig& rx) {
  fields.optional("flow_isolation", rx.flow_isolation);
  fields.optional("hardware_timestamps", rx.hardware_timestamps);
  fields.optional("dynamic_flow_capacity", rx.dynamic_flow_capacity);
  fields.optional("queues", rx.queues);
  fields.optional("flex_items", rx.flex_items);
  fields.optional("flows", rx.flows);
  fields.optional("reorder_configs", rx.reorder_configs);
}

void read_fields(Fields& fields, TxConfig& tx) {
  fields.optional("accurate_send", tx.accurate_send);
  fields.optional("queues", tx.queues);
  fields.optional("flows", tx.flows);
}

namespace {

/// Reads `<end>_addr`, or makes it from the old `<end>_ip` and `<end>_port`.
void read_endpoint(Fields& fields, const std::string& end, const std::string& scheme,
                   std::string& address) {
  detail::Endpoint old{scheme, {}, {}};
  fields.optional(end + "_addr", address);
  fields.optional(end + "_ip", old.host);
  fields.optional(end + "_port", old.port);
  if (old.host.empty() && !old.port) return;
  if (!address.empty()) {
    fields.error(end + (old.port ? "_port" : "_ip"), "cannot stand beside " + end + "_addr",
                 "Keep one form.");
    return;
  }
  if (old.host.empty()) old.host = "0.0.0.0";
  address = old.to_string();
}

/// The old keys name no protocol. It is the other end's, else that of the key `protocol`, else RoCE
/// given a roce_config, else UDP.
void read_socket(const detail::Value& value, bool has_roce_config, SocketConfig& socket) {
  const std::string& protocol = value.context().socket_protocol;
  std::string scheme = !protocol.empty() ? protocol : has_roce_config ? "roce" : "udp";
  for (const char* key : {"local_addr", "remote_addr"}) {
    const detail::Node* uri = value.node().find(key);
    const auto endpoint = detail::parse_endpoint(uri != nullptr ? uri->text : "");
    if (endpoint) scheme = endpoint->scheme;
  }
  if (!protocol.empty() && scheme != protocol) {
    value.error("has a " + scheme + ":// address, but the protocol is " + protocol,
                "Make them agree. An address with a scheme needs no 'protocol' or 'manager'.");
  }
  Fields fields(value);
  // One that names a peer could be either.
  if (fields.has("remote_addr") || fields.has("remote_ip")) {
    fields.required("mode", socket.mode);
  } else {
    fields.optional("mode", socket.mode);
  }
  read_endpoint(fields, "local", scheme, socket.local_addr);
  read_endpoint(fields, "remote", scheme, socket.remote_addr);
  fields.optional("max_payload_size", socket.max_payload_size);
  fields.optional("reply_to", socket.reply_to);
  fields.optional("gso", socket.gso);
  fields.optional("gro", socket.gro);
  fields.optional("message_size", socket.message_size);
  fields.finish();
}

/// Holoscan's configs hold `rx` and `tx` in lists of one.
template <class Direction>
void read_direction(Fields& fields, const char* key, Direction& direction) {
  const auto value = fields.take(key);
  if (!value) return;
  const detail::Node& node = value->node();
  const bool is_wrapped = node.kind == detail::Node::Kind::list && node.children.size() == 1;
  read(detail::Value(is_wrapped ? node.children[0] : node, value->path(), value->context()),
       direction);
}

/// `manager` and `protocol` came before `stream_type`, `engine` and the schemes of addresses.
void read_older_keys(Fields& fields, Config& config) {
  std::string& protocol = fields.value().context().socket_protocol;
  const auto choose = [&](const char* key, const std::vector<std::string>& names) {
    const auto value = fields.take(key);
    const auto index = value ? value->choice(names) : std::nullopt;
    return index ? names[*index] : "";
  };
  protocol = choose("protocol", {"udp", "tcp", "roce", "rdma"});
  const std::string manager =
      choose("manager", {"default", "dpdk", "ibverbs", "socket", "rdma", "gpunetio", "rivermax"});
  if (protocol == "rdma" || (protocol.empty() && manager == "rdma")) protocol = "roce";
  if (manager == "gpunetio" || manager == "rivermax") {
    fields.error("manager", "gpuwire has no " + manager + " engine",
                 "Replace it with engine: ibverbs or engine: dpdk, which also reach GPU memory.");
  }
  // The newer keys are read after these, and win.
  if (manager == "socket" || manager == "rdma") config.stream_type = StreamType::socket;
  if (manager == "dpdk") config.engine = Engine::dpdk;
  if (manager == "ibverbs") config.engine = Engine::ibverbs;
}

}  // namespace

void read_fields(Fields& fields, RoceConfig& roce) {
  fields.optional("transport_mode", roce.transport_mode);
  fields.optional("rx_depth", roce.rx_depth);
}

void read_fields(Fields& fields, InterfaceConfig& interface) {
  fields.optional("name", interface.name);
  fields.optional("address", interface.address);
  fields.optional("roce_config", interface.roce_config);
  if (const auto socket = fields.take("socket_config")) {
    read_socket(*socket, interface.roce_config.has_value(), interface.socket_config.emplace());
  }
  fields.optional("flow_isolation", interface.rx.flow_isolation);  // Where Holoscan had it.
  read_direction(fields, "rx", interface.rx);
  read_direction(fields, "tx", interface.tx);
}

void read_fields(Fields& fields, Config& config) {
  fields.optional("version", config.version);
  read_older_keys(fields, config);
  fields.optional("stream_type", config.stream_type);
  fields.optional("engine", config.engine);
  fields.optional("loopback", config.loopback);
  fields.optional("master_core", config.master_core);
  fields.optional("debug", config.debug);
  fields.optional("log_level", config.log_level);
  fields.optional("tx_meta_buffers", config.tx_meta_buffers);
  fields.optional("rx_meta_buffers", config.rx_meta_buffers);
  fields.optional("memory_regions", config.memory_regions);
  fields.required("interfaces", config.interfaces);
}

Config detail::read_config(const Value& cfg) {
  Config config;
  read(cfg, config);
  return config;
}

namespace {

template <class Part>
void read_alone(const detail::Node& node, Part& part) {
  const auto origin = std::make_shared<detail::ConfigOrigin>();
  detail::Problems problems(origin);
  detail::ReadContext context{*origin, problems};
  read(detail::Value(node, "", context), part);
  problems.throw_if_any();
}

}  // namespace

void detail::read_part(const Node& node, MemoryRegionConfig& part) {
  read_alone(node, part);
}

void detail::read_part(const Node& node, QueueConfig& part) {
  read_alone(node, part);
}

void detail::read_part(const Node& node, FlowConfig& part) {
  read_alone(node, part);
}

}  // namespace gpuwire
