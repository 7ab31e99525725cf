// The actors that only move data.
#pragma once

#include "channel.h"

namespace twsim {

// Stores and forwards: it reads only once every input has filled its part.
class SharedBuffer final : public Actor {
  public:
    explicit SharedBuffer(const Node& node);

    bool step(Wakes& wakes) override;
    Wait waiting() const override;
    void grant(uint64_t iterations) override { granted_ += iterations * node_.repetitions; }
    bool finished() const override { return filled_ == granted_; }

    std::vector<Reader*> inputs;
    std::vector<Channel*> outputs;
    Bytes* record = nullptr;

  private:
    const Bytes& contents() const { return inputs.empty() ? node_.contents : memory_; }
    bool can_fill() const;
    const Channel* still_reading() const;

    const Node& node_;
    std::vector<Walk> writes_;
    std::vector<Walk> reads_;
    Bytes memory_;
    uint64_t filled_ = 0;
    uint64_t emptied_ = 0;
    uint64_t granted_ = 0;
};

class InputPlio final : public Actor {
  public:
    bool step(Wakes& wakes) override;
    Wait waiting() const override;

    // The bytes must outlive the run. An `endless` input goes on with zeros or, as zeros make no packets,
    // with its packets again.
    void feed(const char* data, size_t bytes, bool endless = false);
    bool is_edge() const override { return true; }
    size_t unsent() const override { return left_; }

    Channel* output = nullptr;
    std::vector<uint64_t> packet_ends;  // How many bytes have gone at each TLAST.

  private:
    size_t packet_ = 0;
    const char* next_ = nullptr;
    size_t left_ = 0;
    size_t given_ = 0;
    bool endless_ = false;
};

class OutputPlio final : public Actor {
  public:
    bool step(Wakes& wakes) override;
    Wait waiting() const override { return input->wait_for(1); }

    Reader* input = nullptr;
    Bytes received;
    std::vector<uint64_t> packet_ends;

  private:
    uint64_t taken_ = 0;
};

// Passes on one buffer from each input in turn.
class Merge final : public Actor {
  public:
    explicit Merge(const Node& node);

    bool step(Wakes& wakes) override;
    Wait waiting() const override;

    std::vector<Reader*> inputs;
    Channel* output = nullptr;

  private:
    std::vector<size_t> packets_;
    size_t turn_ = 0;
    size_t passed_ = 0;
};

}  // namespace twsim
