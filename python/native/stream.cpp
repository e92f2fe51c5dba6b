#include "stream.h"

#include <filesystem>
#include <utility>

#include "background.h"
#include "config/schema.h"
#include "configs.h"

namespace gpuwire::python {
namespace {

using Name = std::optional<std::string>;

std::string only(const std::vector<std::string>& names, const char* what) {
  if (names.size() == 1) return names.front();
  throw Error(Layer::config, fmt::format("the stream has {} {}", names.size(), what),
              names.empty() ? "Add one to the config." : "Name one: " + detail::join(names) + ".");
}

template <class Side>
std::string only_interface(const Stream& stream, Side InterfaceConfig::* side, const char* what) {
  std::vector<std::string> names;
  for (const InterfaceConfig& interface : stream.config().interfaces) {
    if (!(interface.*side).queues.empty()) names.push_back(interface.name);
  }
  return only(names, what);
}

std::vector<std::string> stage_names(const Stream& stream) {
  std::vector<std::string> names;
  for (const InterfaceConfig& interface : stream.config().interfaces) {
    for (const ReorderConfig& stage : interface.rx.reorder_configs) names.push_back(stage.name);
  }
  return names;
}

RegionMemory to_region_memory(nb::handle array) {
  const std::shared_ptr<const ForeignMemory> memory(new ForeignMemory(array, true),
                                                    [](const ForeignMemory* last) {
                                                      const nb::gil_scoped_acquire locked;
                                                      delete last;
                                                    });
  return {memory->bytes(), memory};
}

class PyStream {
 public:
  PyStream(const Config& config, const StreamOptions& options) {
    std::shared_ptr<Stream> stream;
    {
      const WithoutGil unlocked;
      stream = std::make_shared<Stream>(config, options);
    }
    shared = std::make_shared<SharedStream>(std::move(stream));
  }

  StreamPart<Reorder> reorder(const Name& name) const {
    return shared->use([&](Stream& stream) {
      return stage_of(stream, name ? *name : only(stage_names(stream), "reorder stages"));
    });
  }

  StreamPart<RxQueue> rx(const Name& interface, int queue) const {
    return shared->use([&](Stream& stream) {
      const std::string name =
          interface ? *interface
                    : only_interface(stream, &InterfaceConfig::rx, "receiving interfaces");
      return part_of(stream.rx(name, queue), name, queue);
    });
  }

  StreamPart<TxQueue> tx(const Name& interface, int queue) const {
    return shared->use([&](Stream& stream) {
      const std::string name =
          interface ? *interface
                    : only_interface(stream, &InterfaceConfig::tx, "sending interfaces");
      return part_of(stream.tx(name, queue), name, queue);
    });
  }

  nb::list outputs_besides(const StreamPart<Reorder>& chosen) const {
    nb::list outputs;
    const Config config = shared->use([](Stream& stream) { return stream.config(); });
    for (const InterfaceConfig& interface : config.interfaces) {
      for (const QueueConfig& queue : interface.rx.queues)
        outputs.append(rx(interface.name, queue.id));
      for (const ReorderConfig& stage : interface.rx.reorder_configs) {
        if (stage.name != chosen.open()->name()) outputs.append(reorder(stage.name));
      }
    }
    return outputs;
  }

  void close() { shared->close(); }
  /// After an exception, such as Ctrl-C, a peer that has stalled must not hold the program up.
  void close_in_haste() { shared->close(1s); }

  template <class Queue>
  StreamPart<Queue> part_of(Queue& queue, const std::string& interface, int id) const {
    return {shared, &queue, fmt::format("queue {} of '{}'", id, interface)};
  }

  std::shared_ptr<SharedStream> shared;

 private:
  StreamPart<Reorder> stage_of(Stream& stream, const std::string& name) const {
    return {shared, &stream.reorder(name), fmt::format("reorder '{}'", name)};
  }
};

Direction to_direction(const std::string& text) {
  if (text == "rx") return Direction::rx;
  if (text == "tx") return Direction::tx;
  if (text != "both") raise(PyExc_ValueError, "direction must be 'both', 'rx' or 'tx'");
  return Direction::both;
}

template <class Part>
Part to_part(Typed<PartTag> part) {
  Part config;
  detail::read_part(to_tree(part.object), config);
  return config;
}

nb::typed<nb::list, nb::str> to_texts(const std::vector<std::string>& texts) {
  nb::list list;
  for (const std::string& text : texts) list.append(to_text(text));
  return list;
}

void bind_live_changes(nb::class_<PyStream>& type) {
  const auto adding_queue =
      []<class Queue>(Queue& (Stream::*add)(std::string_view, const QueueConfig&)) {
        return [add](PyStream& self, const std::string& interface, Typed<PartTag> queue) {
          const auto config = to_part<QueueConfig>(queue);
          return self.shared->use([&](Stream& stream) {
            return self.part_of((stream.*add)(interface, config), interface, config.id);
          });
        };
      };
  const auto adding_flow = [](void (Stream::*add)(std::string_view, const FlowConfig&)) {
    return [add](PyStream& self, const std::string& interface, Typed<PartTag> flow) {
      const auto config = to_part<FlowConfig>(flow);
      self.shared->use([&](Stream& stream) { (stream.*add)(interface, config); });
    };
  };
  const auto removing = []<class Id>(void (Stream::*remove)(std::string_view, Id)) {
    return [remove](PyStream& self, const std::string& interface, Id id) {
      self.shared->use([&](Stream& stream) { (stream.*remove)(interface, id); });
    };
  };
  type.def(
          "add_region",
          [](PyStream& self, Typed<PartTag> region) {
            const auto config = to_part<MemoryRegionConfig>(region);
            self.shared->use([&](Stream& stream) { stream.add_region(config); });
          },
          "region"_a,
          "Change the running stream, as the calls below do. The keys are the config's.")
      .def(
          "remove_region",
          [](PyStream& self, const std::string& name) {
            self.shared->use([&](Stream& stream) { stream.remove_region(name); });
          },
          "name"_a)
      .def("add_rx_queue", adding_queue(&Stream::add_rx_queue), "interface"_a, "queue"_a)
      .def("add_tx_queue", adding_queue(&Stream::add_tx_queue), "interface"_a, "queue"_a)
      .def("add_rx_flow", adding_flow(&Stream::add_rx_flow), "interface"_a, "flow"_a)
      .def("add_tx_flow", adding_flow(&Stream::add_tx_flow), "interface"_a, "flow"_a)
      .def("remove_rx_queue", removing(&Stream::remove_rx_queue), "interface"_a, "queue"_a)
      .def("remove_tx_queue", removing(&Stream::remove_tx_queue), "interface"_a, "queue"_a)
      .def("remove_rx_flow", removing(&Stream::remove_rx_flow), "interface"_a, "flow"_a)
      .def("remove_tx_flow", removing(&Stream::remove_tx_flow), "interface"_a, "flow"_a);
}

}  // namespace

std::shared_ptr<Stream> SharedStream::open() const {
  if (!stream_) raise(PyExc_ValueError, "the stream is closed");
  stamp_.require_own_process();
  return stream_;
}

void SharedStream::close(Duration send_timeout) {
  std::shared_ptr<Stream> stream = std::exchange(stream_, nullptr);
  if (stamp_.is_inherited()) return;
  if (stream.use_count() == 0) return;  // The same holds for a stream that a benchmark owns.
  {
    const WithoutGil unlocked;
    const std::scoped_lock turn(mutex_);
    stream->stop(send_timeout);
    stream.reset();
  }
  log_warnings();
}

void SharedStream::conclude() {
  log_warnings();
  if (const std::optional<Error> error = open()->error()) throw Error(*error);
}

void bind_stream(nb::module_& module) {
  nb::class_<PyStream> type(module, "Stream",
                            "The queues, workers and reorder stages of one config. It runs until "
                            "`stop` or `close`.");
  type.def(
          "__init__",
          [](PyStream* self, Typed<ConfigTag> config,
             const std::optional<std::filesystem::path>& pcap, bool portable,
             const std::vector<std::string>& overrides, const std::string& direction,
             const std::vector<std::string>& interfaces, const std::optional<nb::dict>& memory,
             StreamArgument cuda_stream) {
            StreamOptions options{portable, pcap.value_or(""), to_direction(direction), interfaces};
            for (const auto [region, array] : memory.value_or(nb::dict()))
              options.memory[nb::cast<std::string>(region)] = to_region_memory(array);
            if (const auto user = to_stream(cuda_stream.object)) options.cuda_stream = user->handle;
            options.on_warning = logging_handler();
            PyStream made(to_config(config.object, overrides), options);
            log_warnings();
            new (self) PyStream(std::move(made));
          },
          "config"_a, nb::kw_only(), "pcap"_a = nb::none(), "portable"_a = false,
          "overrides"_a = nb::tuple(), "direction"_a = "both", "interfaces"_a = nb::tuple(),
          "memory"_a = nb::none(), "cuda_stream"_a.none() = nb::none(), nb::keep_alive<1, 9>(),
          nb::sig(
              "def __init__(self, config: str | os.PathLike[str] | collections.abc.Mapping[str, "
              "typing.Any], *, pcap: str | os.PathLike[str] | None = None, portable: bool = False, "
              "overrides: collections.abc.Sequence[str] = (), direction: str = 'both', "
              "interfaces: collections.abc.Sequence[str] = (), memory: dict[str, typing.Any] | "
              "None = None, cuda_stream: object = None) -> None"),
          "`config` is a YAML file's path, or the same as a dict. The rest are as the flags of\n"
          "`gpuwire run`; each of `overrides` is a KEY.PATH=VALUE. `memory` gives, by a\n"
          "region's name, an array or tensor for the region to use instead of allocating.\n"
          "`cuda_stream` runs the reorder stages' kernels, such as a stream of a green context.")
      .def("reorder", &PyStream::reorder, "name"_a = nb::none(),
           "A reorder stage. The only one needs no name.")
      .def("rx", &PyStream::rx, "interface"_a = nb::none(), "queue"_a = 0,
           "A receive queue. The only interface that has any needs no name.")
      .def("tx", &PyStream::tx, "interface"_a = nb::none(), "queue"_a = 0,
           "A send queue, likewise.")
      .def("_outputs_besides", &PyStream::outputs_besides,
           nb::sig("def _outputs_besides(self, stage: Reorder, /) -> list[Reorder | RxQueue]"))
      .def(
          "engine",
          [](PyStream& self, const std::string& interface) {
            return self.shared->use(
                [&](Stream& stream) { return std::string(stream.engine(interface)); });
          },
          "interface"_a, "What moves an interface's packets, such as 'udp' or 'dpdk'.")
      .def(
          "counters",
          [](PyStream& self) {
            nb::list samples;
            for (const CounterSample& sample :
                 self.shared->use([](Stream& stream) { return stream.counters(); })) {
              nb::dict labels;
              for (const auto& [label, value] : sample.labels)
                labels[label.c_str()] = to_text(value);
              samples.append(nb::make_tuple(sample.name, sample.description, labels, sample.value));
            }
            return samples;
          },
          nb::sig("def counters(self) -> list[tuple[str, str, dict[str, str], int]]"),
          "Every counter of the queues and stages: its name, description, labels and value.")
      .def_prop_ro("warnings",
                   [](PyStream& self) { return to_texts(self.shared->open()->warnings()); })
      .def_prop_ro(
          "substitutions",
          [](PyStream& self) {
            return to_texts(
                self.shared->use([](Stream& stream) { return stream.substitutions(); }));
          },
          "What runs in place of what the config asked for.")
      .def(
          "stop",
          [](PyStream& self, Timeout send_timeout) {
            const Duration limit =
                send_timeout ? to_duration(*send_timeout, "send_timeout") : Duration::max();
            self.shared->use([&](Stream& stream) { stream.stop(limit); });
            log_warnings();
          },
          "send_timeout"_a = nb::none(),
          "Send what is queued, and end the input. What was delivered can still be taken, and the\n"
          "counters are final. Sending goes on while packets keep leaving, or for `send_timeout`.")
      .def("close", &PyStream::close, "Stop it and free it. Batches and tensors stay valid.")
      .def_prop_ro("closed", [](const PyStream& self) { return self.shared->is_closed(); });
  bind_context(type, &PyStream::close, &PyStream::close_in_haste);
  bind_live_changes(type);
}

}  // namespace gpuwire::python
