// Wakes a thread that waits in poll().
#ifndef SIDEWARP_SERVER_TRANSPORT_LANE_DOORBELL_H_
#define SIDEWARP_SERVER_TRANSPORT_LANE_DOORBELL_H_

#include <sys/eventfd.h>

#include "absl/log/check.h"
#include "sidewarp/unix_socket.h"

namespace sidewarp::server {

class Doorbell {
 public:
  Doorbell() { PCHECK(event_.valid()); }

  // Readable from a Ring until the next Reset.
  int fd() const { return event_.get(); }
  void Ring() const { eventfd_write(fd(), 1); }
  void Reset() const {
    eventfd_t rings = 0;
    eventfd_read(fd(), &rings);
  }

 private:
  const FileDescriptor event_{eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)};
};

}  // namespace sidewarp::server

#endif  // SIDEWARP_SERVER_TRANSPORT_LANE_DOORBELL_H_
