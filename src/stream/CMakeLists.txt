gpuwire_add_layer(OBJECT USES engines publish SOURCES
  running_stream.cpp
  burst.cpp
  chunk_pool.cpp
  counter_samples.cpp
  stream.cpp
  plan/region_planner.cpp
  plan/links.cpp
  plan/plan.cpp
  plan/raw_engine.cpp
  plan/scatter.cpp
  plan/selection.cpp
  rx/arrival_order.cpp
  rx/segment_writer.cpp
  rx/receive_side.cpp
  rx/chunk_writer.cpp
  rx/direct_placement.cpp
  rx/loaned_buffers.cpp
  rx/ring_input.cpp
  rx/rx_poller.cpp
  rx/receiver.cpp
  rx/stage_feeder.cpp
  rx/stage_wiring.cpp
  tx/bursts_in_flight.cpp
  tx/composer.cpp
  tx/tx_queue.cpp
  tx/transmitter.cpp)
gpuwire_unite_folders(all . plan rx tx)
