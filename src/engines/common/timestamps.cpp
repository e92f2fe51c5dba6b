#include "engines/common/timestamps.h"

#include <linux/if_packet.h>
#include <linux/net_tstamp.h>
#include <linux/sockios.h>

#include <cstring>
#include "base/posix.h"
#include "net/net_device.h"

namespace gpuwire::detail {
namespace {

bool enable_in_nic(const std::string& device) {
  hwtstamp_config config{};
  ifreq request{};
  request.ifr_data = reinterpret_cast<char*>(&config);
  // Reading first keeps the setting for sent packets, and needs no privilege if all is set already.
  if (ask_device(device, SIOCGHWTSTAMP, request) && config.rx_filter == HWTSTAMP_FILTER_ALL)
    return true;
  config.rx_filter = HWTSTAMP_FILTER_ALL;
  return ask_device(device, SIOCSHWTSTAMP, request) && config.rx_filter != HWTSTAMP_FILTER_NONE;
}

}  // namespace

Timestamps::Timestamps(const std::string& device, bool hardware, bool software) {
  if (hardware || software) source_ = TimeSource::kernel;
  if (hardware && enable_in_nic(device)) source_ = TimeSource::nic;
}

void Timestamps::request(int socket) const {
  if (source_ == TimeSource::worker) return;
  int flags = SOF_TIMESTAMPING_RX_SOFTWARE | SOF_TIMESTAMPING_SOFTWARE;
  if (source_ == TimeSource::nic)
    flags |= SOF_TIMESTAMPING_RX_HARDWARE | SOF_TIMESTAMPING_RAW_HARDWARE;
  set_option(socket, SOL_SOCKET, SO_TIMESTAMPING, flags);
}

void Timestamps::request_in_ring(int socket) {
  set_option(socket, SOL_PACKET, PACKET_TIMESTAMP, int{SOF_TIMESTAMPING_RAW_HARDWARE});
}

void Timestamps::read(const cmsghdr& item, PacketView& view) {
  std::array<timespec, 3> stamps{};
  if (item.cmsg_level != SOL_SOCKET || item.cmsg_type != SO_TIMESTAMPING ||
      item.cmsg_len < CMSG_LEN(sizeof stamps))
    return;
  std::memcpy(stamps.data(), CMSG_DATA(&item), sizeof stamps);
  for (const auto& [stamp, source] :
       {std::pair(stamps[0], TimeSource::kernel), std::pair(stamps[2], TimeSource::nic)}) {
    if (stamp.tv_sec == 0 && stamp.tv_nsec == 0) continue;
    view.time_ns = to_ns(stamp.tv_sec, stamp.tv_nsec);
    view.time_source = source;
  }
}

}  // namespace gpuwire::detail
