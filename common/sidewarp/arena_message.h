// A protobuf message that brings its own memory.
#ifndef SIDEWARP_COMMON_SIDEWARP_ARENA_MESSAGE_H_
#define SIDEWARP_COMMON_SIDEWARP_ARENA_MESSAGE_H_

#include "google/protobuf/arena.h"

namespace sidewarp {

// On the heap each string and part of a message is an allocation, some sixty for a lookup, and
// often freed by another thread. Here a small message needs none.
template <class Message>
class ArenaMessage {
 public:
  Message* get() const { return message_; }
  Message& operator*() const { return *message_; }
  Message* operator->() const { return message_; }

  void Reset() {
    arena_.Reset();
    message_ = google::protobuf::Arena::Create<Message>(&arena_);
  }

 private:
  alignas(8) char block_[3072];
  google::protobuf::Arena arena_{block_, sizeof block_};
  Message* message_ = google::protobuf::Arena::Create<Message>(&arena_);
};

}  // namespace sidewarp

#endif  // SIDEWARP_COMMON_SIDEWARP_ARENA_MESSAGE_H_
