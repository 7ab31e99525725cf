#include "scheduler.h"

#include <chrono>
#include <condition_variable>
#include <deque>
#include <exception>
#include <mutex>
#include <thread>

namespace twsim {
namespace {

using Clock = std::chrono::steady_clock;

// A run shorter than this is over before a new thread could help.
constexpr auto time_alone = std::chrono::microseconds(150);
// Work comes every few microseconds, far sooner than a sleeping thread wakes.
constexpr int polls_before_sleep = 200;

class Scheduler {
  public:
    Scheduler(std::vector<Group>& groups, unsigned threads) : own_(threads) {
        for (Group& group : groups) {
            group.queued = group.running = false;
            group.thread = -1;
            enqueue(group);
        }
    }

    void run() {
        work(0);
        for (std::thread& helper : helpers_) helper.join();
        if (failure_) std::rethrow_exception(failure_);
    }

  private:
    using Lock = std::unique_lock<std::mutex>;

    // A group that is running is queued when it stops.
    void enqueue(Group& group) {
        if (group.queued) return;
        group.queued = true;
        ++pending_;
        if (!group.running) push(group);
    }

    void push(Group& group) {
        (group.thread < 0 ? shared_ : own_[group.thread]).push_back(&group);
        if (sleepers_) more_work_.notify_all();
    }

    // A contended mutex sleeps, and this one is held for mere nanoseconds.
    static void seize(Lock& lock) {
        for (int attempt = 0; attempt < 1000; ++attempt) {
            if (lock.try_lock()) return;
        }
        lock.lock();
    }

    Group* next(unsigned thread, Lock& lock) {
        for (int polls = 0; pending_ && !failure_; ++polls) {
            for (std::deque<Group*>* queue : {&own_[thread], &shared_}) {
                if (queue->empty()) continue;
                Group* group = queue->front();
                queue->pop_front();
                return group;
            }
            if (polls < polls_before_sleep) {
                lock.unlock();
                std::this_thread::yield();
                seize(lock);
            } else {
                ++sleepers_;
                more_work_.wait(lock);
                --sleepers_;
            }
        }
        more_work_.notify_all();
        return nullptr;
    }

    void work(unsigned thread) {
        Wakes wakes;
        Lock lock(mutex_);
        while (Group* group = next(thread, lock)) {
            if (thread == 0 && helpers_.size() + 1 < own_.size() && !shared_.empty()) hire();
            group->queued = false;
            group->running = true;
            lock.unlock();
            std::exception_ptr failure = advance(*group, wakes);
            seize(lock);
            if (failure && !failure_) failure_ = failure;
            for (Group* woken : wakes) enqueue(*woken);
            wakes.clear();
            group->running = false;
            group->thread = -1;
            for (const Actor* actor : group->actors) {
                if (actor->in_mid_firing()) group->thread = thread;
            }
            if (group->queued) push(*group);
            --pending_;
        }
    }

    static std::exception_ptr advance(Group& group, Wakes& wakes) {
        try {
            for (bool progressed = true; progressed;) {
                progressed = false;
                for (Actor* actor : group.actors) progressed |= actor->step(wakes);
            }
        } catch (...) {
            return std::current_exception();
        }
        return nullptr;
    }

    void hire() {
        if (Clock::now() - start_ < time_alone) return;
        try {
            helpers_.emplace_back(&Scheduler::work, this, helpers_.size() + 1);
        } catch (const std::system_error&) {
            // The system has no thread to spare, and those at work will do.
        }
    }

    const Clock::time_point start_ = Clock::now();
    std::mutex mutex_;
    std::condition_variable more_work_;
    std::deque<Group*> shared_;
    std::vector<std::deque<Group*>> own_;
    std::vector<std::thread> helpers_;
    size_t pending_ = 0;  // Turns that are queued or running.
    int sleepers_ = 0;
    std::exception_ptr failure_;
};

}  // namespace

void run_until_still(std::vector<Group>& groups, unsigned threads) {
    Scheduler(groups, threads ? threads : 1).run();
}

}  // namespace twsim
