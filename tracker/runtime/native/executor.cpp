// Streams and events on CPU threads, with the rules that CUDA gives them: a stream runs its operations in order,
// and a wait binds to the last record that was enqueued before it.
#include <cfenv>
#include <chrono>
#include <condition_variable>
#include <deque>
#include <mutex>
#include <numeric>
#include <optional>

#include "api.h"
#include "step.h"

namespace {

using Clock = std::chrono::steady_clock;
using WaitClock = std::chrono::system_clock;

WaitClock::time_point after(int milliseconds) { return WaitClock::now() + std::chrono::milliseconds(milliseconds); }

// As Python packs it.
struct Operation {
  enum Kind : int { LAUNCH, COPY, RECORD, WAIT, LOOP, CALL, SERIES };
  Kind kind;
  int stream;
  // The kernel, where to copy to, the function to call, or the flag that ends a series early.
  void* target;
  // The kernel's arguments, where to copy from, or the launches and loops of a series.
  const void* source;
  // The bytes to copy, the event, the items of a host loop, the function's argument, or the length of a series.
  i64 value;
  i64 nanoseconds;  // A copy takes at least so long.
};

struct Queued : Operation {
  u64 sequence;
  u64 ticket;  // which record of the event
};

struct Group;

struct Stream {
  Group* group;
  std::deque<Queued> queue;
  bool is_scheduled = false;  // ready, running or waiting for an event
};

// The streams of one batch. A thread stays with a group, whose data are in its cache.
struct Group {
  std::vector<Stream*> ready;
  int operations = 0;
  int threads = 0;
  int running = 0;
  bool is_exclusive = false;  // one step runs, and counts on being the only one
};

struct Event {
  u64 enqueued = 0, completed = 0;
  Clock::time_point time;
  std::vector<Stream*> waiters;
  bool host_waits = false;
};

// The choices that a thread is free to make, none of which can change a result. These are the fast ones.
struct Choices {
  virtual ~Choices() = default;
  // Of the streams that are ready, that with the lowest rank runs.
  virtual std::pair<int, u64> rank(int urgency, u64 sequence) { return {urgency, sequence}; }
  virtual bool goes_on_with_stream() { return true; }
  virtual void before_operation() {}
  // With a batch for every thread, sharing a step would only cost.
  virtual bool may_share(bool has_spare_threads) { return has_spare_threads; }
  virtual bool runs_in_chunks(bool would_help) { return would_help; }
  virtual int chunk_size(const Step& step, int threads) {
    return std::max(step.grain(), std::min(step.size() / (8 * threads), 4 * step.grain()));
  }
  virtual void order_chunks(std::vector<int>&) {}
};

// The thread that waits for an event, where it has to do the work itself. Several take turns.
struct Caller {
  explicit Caller(Choices* own) : choices(own) {}
  std::unique_ptr<Choices> choices;
  Arena arena;
  bool is_working = false;
  WaitClock::time_point until;
};

class Executor {
 public:
  // Each thread has choices of its own. One thread alone is the caller's, which works while it waits for an event:
  // handing each batch to another core and back would cost a twentieth of the time.
  Executor(int threads, const std::function<Choices*(int)>& choices_of) : thread_count_(threads) {
    if (threads == 1) {
      caller_.emplace(choices_of(0));
      return;
    }
    try {
      for (int i = 0; i < threads; ++i)
        threads_.emplace_back([this, choices = std::unique_ptr<Choices>(choices_of(i))] { work(*choices); });
    } catch (const std::system_error&) {
      // Fewer threads give the same result.
      if (threads_.empty()) throw;
    }
  }
  ~Executor() { stop(); }

  // Drops whatever is still queued. When it returns, no thread touches any buffer.
  void stop() {
    const std::lock_guard<std::mutex> stopping(stop_mutex_);
    {
      std::unique_lock<std::mutex> lock(mutex_);
      cancel();
      while (caller_ && caller_->is_working) event_done_.wait_until(lock, after(100));
    }
    for (std::thread& thread : threads_) thread.join();
    threads_.clear();
  }

  // A stream with a thread of its own, as a GPU has an engine for copies. There is one at most.
  int add_bus() {
    const std::lock_guard<std::mutex> stopping(stop_mutex_), lock(mutex_);
    threads_.emplace_back([this] { drive_bus(); });
    streams_.push_back({&bus_, {}});
    return (int)streams_.size() - 1;
  }

  int add_stream(int group) {
    const std::lock_guard<std::mutex> lock(mutex_);
    while ((int)groups_.size() <= group) groups_.emplace_back();
    streams_.push_back({&groups_[group], {}});
    return (int)streams_.size() - 1;
  }
  int add_event() {
    const std::lock_guard<std::mutex> lock(mutex_);
    events_.emplace_back();
    return (int)events_.size() - 1;
  }

  void submit(const Operation* operations, int count) {
    const std::lock_guard<std::mutex> lock(mutex_);
    for (const Operation* next = operations; next < operations + count; ++next) {
      Queued queued = {*next, ++sequence_, 0};
      if (next->kind == Operation::RECORD) queued.ticket = ++events_[next->value].enqueued;
      if (next->kind == Operation::WAIT) queued.ticket = events_[next->value].enqueued;
      Stream& stream = streams_[next->stream];
      stream.queue.push_back(queued);
      busy_groups_ += !stream.group->operations++ && stream.group != &bus_;
      if (!stream.is_scheduled) schedule(stream);
    }
    announce();
  }

  // 1 when the event's last record is done, 0 if the time runs out first, -1 if a step ran out of memory,
  // -2 once stopped.
  int synchronize(int number, int milliseconds) {
    std::unique_lock<std::mutex> lock(mutex_);
    Event& event = events_[number];
    const auto until = after(milliseconds);
    const auto is_done = [&] { return event.completed >= event.enqueued; };
    event.host_waits = true;
    while (!is_done() && !cancelled_ && WaitClock::now() < until)
      if (caller_ && !caller_->is_working && ready_count_)
        work_as_caller(lock, until);
      else
        event_done_.wait_until(lock, until);
    event.host_waits = false;
    return has_failed_ ? -1 : cancelled_ ? -2 : is_done();
  }
  double seconds_between(int first, int second) {
    const std::lock_guard<std::mutex> lock(mutex_);
    return std::chrono::duration<double>(events_[second].time - events_[first].time).count();
  }

 private:
  // More are the work of a batch, and no errand of the host.
  static constexpr int FEW_OPERATIONS = 16;
  // Reading the clock takes as long as the smallest steps.
  static constexpr int STEPS_BETWEEN_CLOCKS = 8;

  bool is_time_up() const { return caller_ && caller_->is_working && WaitClock::now() >= caller_->until; }

  void cancel() {
    cancelled_ = true;
    work_arrived_.notify_all();
    bus_has_work_.notify_all();
    event_done_.notify_all();
  }

  // No step starts after `until`, so that Python sees Ctrl-C.
  void work_as_caller(std::unique_lock<std::mutex>& lock, WaitClock::time_point until) {
    std::fenv_t callers;
    std::fegetenv(&callers), std::fesetenv(FE_DFL_ENV);
    caller_->is_working = true, caller_->until = until;
    run(*pick(nullptr, *caller_->choices), lock, caller_->arena, *caller_->choices);
    caller_->is_working = false;
    std::fesetenv(&callers);
    event_done_.notify_all();
  }

  // Makes the stream ready, or has it wait for an event, or leaves it idle.
  void schedule(Stream& stream) {
    while (!stream.queue.empty() && stream.queue.front().kind == Operation::WAIT) {
      Event& event = events_[stream.queue.front().value];
      if (event.completed < stream.queue.front().ticket) {
        stream.is_scheduled = true;
        return event.waiters.push_back(&stream);
      }
      pop(stream);
    }
    stream.is_scheduled = !stream.queue.empty();
    if (!stream.is_scheduled) return;
    stream.group->ready.push_back(&stream);
    stream.group == &bus_ ? bus_has_work_.notify_all() : void(++ready_count_);
  }
  void pop(Stream& stream) {
    stream.queue.pop_front();
    busy_groups_ -= !--stream.group->operations && stream.group != &bus_;
  }
  void announce() {
    if (caller_ && ready_count_) event_done_.notify_all();
    if (!idle_count_ || (!ready_count_ && shared_.empty())) return;
    ++news_;
    if (sleeping_count_) work_arrived_.notify_all();
  }

  void complete(const Queued& record) {
    Event& event = events_[record.value];
    event.completed = std::max(event.completed, record.ticket);
    event.time = Clock::now();
    woken_.swap(event.waiters);
    for (Stream* waiter : woken_) schedule(*waiter);
    woken_.clear();
    if (event.host_waits) event_done_.notify_all();
  }

  // A group that only hands back results goes first, since the host waits for it. Then the thread's own group, then
  // one that no thread has, then any; and of each kind the oldest. A series is a whole batch, and the batches behind it
  // wait for its results, so only its age counts.
  Stream* pick(Group* own, Choices& choices) {
    Stream** best = nullptr;
    std::pair<int, u64> best_rank;
    if (ready_count_)
      for (Group& group : groups_)
        for (Stream*& stream : group.ready) {
          if (group.is_exclusive) break;
          int urgency = group.operations < FEW_OPERATIONS ? 0 : &group == own ? 1 : !group.threads ? 2 : 3;
          if (stream->queue.front().kind == Operation::SERIES) urgency = 4;
          const auto rank = choices.rank(urgency, stream->queue.front().sequence);
          if (!best || rank < best_rank) best = &stream, best_rank = rank;
        }
    if (!best) return nullptr;
    Stream* stream = *best;
    *best = stream->group->ready.back();
    stream->group->ready.pop_back();
    --ready_count_;
    return stream;
  }

  void launch(const Operation& operation, bool may_share, Arena& arena, Choices& choices) {
    const Items& marks = *(const Items*)operation.source;
    const Range items =
        operation.kind == Operation::LOOP ? Range{0, (int)operation.value} : Range{marks.begin->at, marks.end->at};
    Step step(*(const KernelInfo*)operation.target, operation.source, items, cancelled_);
    const bool is_alone = !choices.runs_in_chunks(may_share && step.is_worth_sharing());
    if (step.take_table() && is_alone)
      step.run_alone(arena);
    else
      share(step, arena, choices);
  }

  // Runs the steps of a series in order and without the lock, and shares one only with threads that have nothing to do.
  // Returns how many it has done, which are all unless the caller's time is up.
  i64 run_series(const Operation& series, Arena& arena, Choices& choices) {
    const Operation* const steps = (const Operation*)series.source;
    for (i64 done = 0; done < series.value && !cancelled_ && !atomic_load((const int*)series.target);) {
      const Operation& step = steps[done++];
      const bool may_share = choices.may_share(idle_count_.load(std::memory_order_relaxed));
      int* const shared_steps = ((const KernelInfo*)step.target)->shared_steps;
      if (may_share) __atomic_fetch_add(shared_steps, 1, __ATOMIC_RELAXED);
      choices.before_operation();
      launch(step, may_share, arena, choices);
      if (may_share) __atomic_fetch_sub(shared_steps, 1, __ATOMIC_RELAXED);
      if (done % STEPS_BETWEEN_CLOCKS == 0 && is_time_up()) return done;
    }
    return series.value;
  }

  void copy(const Queued& operation) {
    if (!operation.nanoseconds) return void(std::memcpy(operation.target, operation.source, operation.value));
    const auto end = Clock::now() + std::chrono::nanoseconds(operation.nanoseconds);
    std::memcpy(operation.target, operation.source, operation.value);
    // A sleep ends late, so the last stretch is spun.
    const auto early = end - std::chrono::microseconds(100);
    while (Clock::now() < early && !cancelled_)
      std::this_thread::sleep_until(std::min(early, Clock::now() + std::chrono::milliseconds(10)));
    while (Clock::now() < end && !cancelled_) pause_briefly(0);
  }

  // While it waits for a table, a thread helps a step that needs none.
  void join(Step& step, Arena& arena) {
    step.join(arena, [this] {
      static thread_local Arena spare;
      std::unique_lock<std::mutex> lock(mutex_);
      help(lock, spare, true);
    });
  }

  void share(Step& step, Arena& arena, Choices& choices) {
    const int size = choices.chunk_size(step, thread_count_);
    std::vector<int> order((step.size() + size - 1) / size);
    std::iota(order.begin(), order.end(), 0);
    choices.order_chunks(order);
    step.cut_into_chunks(size, std::move(order));
    {
      const std::lock_guard<std::mutex> lock(mutex_);
      shared_.push_back(&step);
      announce();
    }
    join(step, arena);
    {
      const std::lock_guard<std::mutex> lock(mutex_);
      shared_.erase(std::find(shared_.begin(), shared_.end(), &step));
    }
    for (int attempt = 0; step.helpers; ++attempt) pause_briefly(attempt);
    step.close_shared();
  }

  // Runs the stream's next operation, and those that the host enqueued straight after it.
  void run(Stream& stream, std::unique_lock<std::mutex>& lock, Arena& arena, Choices& choices) {
    for (bool goes_on = true; goes_on;) {
      const Queued operation = stream.queue.front();
      i64 left = 0;  // So many steps of a series are still to be done.
      if (operation.kind == Operation::RECORD) {
        complete(operation);
      } else {
        const bool may_share = choices.may_share(busy_groups_ < thread_count_ || idle_count_);
        Group& group = *stream.group;
        const bool is_exclusive = !group.running++ && (thread_count_ == 1 || !may_share);
        int* shared_steps = !is_exclusive && operation.kind == Operation::LAUNCH
                                ? ((const KernelInfo*)operation.target)->shared_steps
                                : nullptr;
        group.is_exclusive = is_exclusive;
        if (shared_steps) __atomic_fetch_add(shared_steps, 1, __ATOMIC_RELAXED);
        announce();
        lock.unlock();
        choices.before_operation();
        try {
          if (operation.kind == Operation::COPY)
            copy(operation);
          else if (operation.kind == Operation::CALL)
            ((void (*)(i64))operation.target)(operation.value), std::fesetenv(FE_DFL_ENV);
          else if (operation.kind == Operation::SERIES)
            left = operation.value - run_series(operation, arena, choices);
          else
            launch(operation, may_share && !is_exclusive, arena, choices);
        } catch (const std::bad_alloc&) {
          has_failed_ = true;
        }
        lock.lock();
        if (shared_steps) __atomic_fetch_sub(shared_steps, 1, __ATOMIC_RELAXED);
        --group.running, group.is_exclusive = false;
        if (has_failed_) cancel();  // later steps would read what this one did not write
      }
      if (left) {
        stream.queue.front().source = (const Operation*)operation.source + (operation.value - left);
        stream.queue.front().value = left;
        break;
      }
      pop(stream);
      goes_on = !stream.queue.empty() && stream.queue.front().sequence == operation.sequence + 1 &&
                stream.queue.front().kind != Operation::WAIT && choices.goes_on_with_stream() && !cancelled_ &&
                !is_time_up();
    }
    schedule(stream);
  }

  bool help(std::unique_lock<std::mutex>& lock, Arena& arena, bool must_not_wait = false) {
    const auto found = std::find_if(shared_.begin(), shared_.end(), [&](Step* step) {
      return step->has_chunks() && (!must_not_wait || step->has_table());
    });
    if (found == shared_.end()) return false;
    Step& step = **found;
    ++step.helpers;
    lock.unlock();
    join(step, arena);
    --step.helpers;
    lock.lock();
    return true;
  }

  // Steps are short, so while a batch is running a thread looks out for a moment before it sleeps.
  void idle(std::unique_lock<std::mutex>& lock) {
    const unsigned seen = news_;
    ++idle_count_;
    if (busy_groups_) {
      lock.unlock();
      const auto until = Clock::now() + std::chrono::microseconds(200);
      while (news_ == seen && Clock::now() < until) pause_briefly(0);
      lock.lock();
    }
    ++sleeping_count_;
    work_arrived_.wait(lock, [&] { return news_ != seen || cancelled_; });
    --sleeping_count_, --idle_count_;
  }

  void work(Choices& choices) {
    std::fesetenv(FE_DFL_ENV);  // a library in this process may have turned on flush-to-zero
    Arena arena;
    Group* own = nullptr;
    std::unique_lock<std::mutex> lock(mutex_);
    while (!cancelled_) {
      Stream* stream = pick(own, choices);
      if (!stream) {
        if (!help(lock, arena)) idle(lock);
        continue;
      }
      if (!own || !own->operations) {
        if (own) --own->threads;
        ++(own = stream->group)->threads;
      }
      run(*stream, lock, arena, choices);
    }
  }

  void drive_bus() {
    Arena arena;
    Choices choices;
    std::unique_lock<std::mutex> lock(mutex_);
    for (;;) {
      bus_has_work_.wait(lock, [&] { return !bus_.ready.empty() || cancelled_; });
      if (cancelled_) return;
      Stream& stream = *bus_.ready.back();
      bus_.ready.pop_back();
      run(stream, lock, arena, choices);
      announce();
    }
  }

  const int thread_count_;
  std::mutex mutex_, stop_mutex_;
  std::condition_variable work_arrived_, bus_has_work_, event_done_;
  Group bus_;
  std::deque<Group> groups_;
  std::deque<Stream> streams_;
  std::deque<Event> events_;
  std::vector<Stream*> woken_;
  std::vector<Step*> shared_;
  u64 sequence_ = 0;
  int ready_count_ = 0, busy_groups_ = 0, sleeping_count_ = 0;
  std::atomic<int> idle_count_{0};
  std::atomic<unsigned> news_{0};
  std::atomic<bool> cancelled_{false}, has_failed_{false};
  std::vector<std::thread> threads_;
  std::optional<Caller> caller_;
};

}  // namespace

API void* tracker_start(int threads) {
  try {
    return new Executor(threads, [](int) { return new Choices; });
  } catch (const std::exception&) {
    return nullptr;
  }
}
API void tracker_stop(void* executor) { ((Executor*)executor)->stop(); }
API void tracker_destroy(void* executor) { delete (Executor*)executor; }
API int tracker_add_stream(void* executor, int group) { return ((Executor*)executor)->add_stream(group); }
API int tracker_add_bus(void* executor) {
  try {
    return ((Executor*)executor)->add_bus();
  } catch (const std::system_error&) {
    return -1;
  }
}
API int tracker_add_event(void* executor) { return ((Executor*)executor)->add_event(); }
API void tracker_submit(void* executor, const void* operations, int count) {
  ((Executor*)executor)->submit((const Operation*)operations, count);
}
API int tracker_synchronize(void* executor, int event, int milliseconds) {
  return ((Executor*)executor)->synchronize(event, milliseconds);
}
// The last operation is a record. When this returns, no thread uses the operations' memory any more.
API int tracker_run(void* executor, const void* operations, int count) {
  tracker_submit(executor, operations, count);
  int state = 0;
  while (!state) state = tracker_synchronize(executor, (int)((const Operation*)operations)[count - 1].value, 1000);
  if (state < 0) tracker_stop(executor);
  return state;
}
API double tracker_seconds_between(void* executor, int first, int second) {
  return ((Executor*)executor)->seconds_between(first, second);
}
