// One call as an RPC of its own.
#ifndef SIDEWARP_CLIENT_CPP_REMOTE_EXCHANGE_H_
#define SIDEWARP_CLIENT_CPP_REMOTE_EXCHANGE_H_

#include "client/cpp/call.h"
#include "client/cpp/remote/connection.h"
#include "client/cpp/remote/held_buffer.h"

namespace sidewarp::internal {

// If there are `bulk` connections, the call's large tensors travel over them, through a buffer that
// is held and filled before the RPC and read after it. All must last until the call is finished.
void SendAsRpc(Call& call, const Connection& connection, const Connections* bulk);

}  // namespace sidewarp::internal

#endif  // SIDEWARP_CLIENT_CPP_REMOTE_EXCHANGE_H_
