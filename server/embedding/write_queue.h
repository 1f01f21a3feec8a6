// Gives the writes and exports of each model their turns, in the order of their arrival.
#ifndef SIDEWARP_SERVER_EMBEDDING_WRITE_QUEUE_H_
#define SIDEWARP_SERVER_EMBEDDING_WRITE_QUEUE_H_

#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <list>
#include <memory>
#include <thread>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "server/base/clock.h"
#include "server/embedding/write_job.h"
#include "sidewarp/mutex.h"

namespace sidewarp::server::embedding {

// Its own threads carry the writes out, and wait for the disk and the devices. Thread-safe.
class WriteQueue {
 public:
  // Keeps a model from changing, from Await until it is dropped.
  class Turn {
   public:
    Turn(WriteQueue& queue, const Model& model) : queue_(queue), model_(&model) {}
    Turn(const Turn&) = delete;
    Turn& operator=(const Turn&) = delete;
    ~Turn();

    // Blocks until the model's earlier writes have ended, or `cancelled` says so.
    absl::Status Await(absl::FunctionRef<bool()> cancelled);
    // A turn that goes unrenewed for the queue's patience, while others wait, is taken away. OK
    // shows that this has not happened so far.
    absl::Status Renew();

   private:
    friend class WriteQueue;

    WriteQueue& queue_;
    const Model* const model_;
    // Both under the queue's mutex.
    bool held_ = false;
    Time renewed_;
  };

  explicit WriteQueue(Duration patience = std::chrono::seconds(10));
  // REQUIRES: no Turn is left. Writes that have not begun fail with UNAVAILABLE.
  ~WriteQueue();

  // The job is completed as by an executor. It can be cancelled or late only until its turn.
  void Submit(std::unique_ptr<WriteJob> job);

  // The calls that wait for a device: in its executor's queue, and here for their turn.
  int64_t QueueDepth(const Executor& executor) const;

 private:
  // A write, or else a Turn.
  struct Waiter {
    const Model* model;
    std::unique_ptr<WriteJob> job;
    Turn* turn = nullptr;
  };

  void Work();
  // A job to run, or one that is abandoned and has its status. Null when stopping.
  std::unique_ptr<WriteJob> AwaitJob();
  std::unique_ptr<WriteJob> TakeAbandoned(Time now) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  std::unique_ptr<WriteJob> TakeNext(Time now) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const Duration patience_;
  mutable Mutex mutex_;
  std::condition_variable work_, granted_;
  std::list<Waiter> waiting_ ABSL_GUARDED_BY(mutex_);
  absl::flat_hash_map<const Executor*, int64_t> waiting_writes_ ABSL_GUARDED_BY(mutex_);
  // The models that have a write under way, or else the Turn that holds them.
  absl::flat_hash_map<const Model*, Turn*> busy_ ABSL_GUARDED_BY(mutex_);
  Time next_sweep_ ABSL_GUARDED_BY(mutex_);
  bool stopping_ ABSL_GUARDED_BY(mutex_) = false;
  std::vector<std::thread> threads_;
};

}  // namespace sidewarp::server::embedding

#endif  // SIDEWARP_SERVER_EMBEDDING_WRITE_QUEUE_H_
