#pragma once

#include "gpuwire/batch.h"
#include "gpuwire/burst.h"
#include "gpuwire/config.h"
#include "gpuwire/device_channel.h"
#include "gpuwire/error.h"
#include "gpuwire/memory.h"
#include "gpuwire/packet.h"
#include "gpuwire/peer.h"
#include "gpuwire/reorder.h"
#include "gpuwire/stream.h"
#include "gpuwire/transfer.h"
#include "gpuwire/version.h"
