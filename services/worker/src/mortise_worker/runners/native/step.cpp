// One step of a Llama-family model. `runner.py` owns the weights and the cache, and has checked every index.
#include <map>

#include "attention.h"
#include "linear.h"
#include "pool.h"

namespace mortise {

// These two are mirrored in runner.py.
struct Model {
  int32_t layers, heads, key_heads, head_size, pages;
  int32_t narrow_cache;  // whether the cache holds `Narrow` and not `Operand`
  float epsilon, rotary_scale;
  Linear embedding, qkv, attention_out, gate_up, down, head;  // a panel of gate_up is half gates and half ups
  const float *attention_norms, *mlp_norms, *final_norm;
  const float *query_norms, *key_norms;  // null where the model has none
  const float* frequencies;
  const int32_t *windows, *rotates;  // for each layer
  void* cache;                       // [layers, pages, key heads, keys or values, kPageTokens * head size]
};

struct Chunk {
  int32_t position, tokens, outputs, pages;
};

class Stepper {
 public:
  Stepper(const Model& model, int threads) : model_(model), pool_(threads), attention_(threads) {}

  void step(const Chunk* chunks, int count, const int32_t* tokens, const int32_t* pages, const uint32_t* wanted,
            float* logits) {
    lay_out(chunks, count, pages);
    each_row(rows(), [&](int row) { embed(row, tokens[row]); });
    for (int layer = 0; layer < model_.layers; ++layer) {
      write_cache(layer);
      // Of the last layer, the other tokens need only their keys and values.
      if (layer == model_.layers - 1) keep_outputs();
      if (rows() == 0) return;
      attend(layer);
      feed_forward(layer);
    }
    write_logits(wanted, logits);
  }

 private:
  struct Token {
    int position, page;
    bool newest;
  };

  int rows() const { return runs_.empty() ? 0 : runs_.back().row + runs_.back().count; }
  int width() const { return model_.embedding.inputs; }
  int heads_per_key() const { return model_.heads / model_.key_heads; }
  // Enough for a task to reuse the keys that it reads, and few enough for a thread's scores to take little memory.
  int group_tokens() const { return std::max(1, std::clamp((1 << 19) / longest_, 16, 48) / heads_per_key()); }

  void lay_out(const Chunk* chunks, int count, const int32_t* pages) {
    runs_.clear(), outputs_.clear(), tokens_.clear(), groups_.clear();
    longest_ = 0;
    for (const Chunk* chunk = chunks; chunk < chunks + count; pages += chunk++->pages) {
      const Run run{rows(), chunk->position, chunk->tokens, pages};
      runs_.push_back(run);
      if (const int last = chunk->outputs) outputs_.push_back({rows() - last, run.end() - last, last, pages});
      for (int at = run.position; at < run.end(); ++at)
        tokens_.push_back({at, pages[at / kPageTokens], at + 1 == run.end()});
      longest_ = std::max(longest_, run.end());
    }
    hidden_.reshape(rows(), width());
    normalised_.reshape(rows(), width());
    rotation_.reshape(rows(), model_.head_size);
    qkv_.reshape(rows(), model_.qkv.panels * kTileColumns);
    attended_.reshape(rows(), model_.attention_out.inputs);
    activated_.reshape(rows(), model_.down.inputs);
    for (Attention& attention : attention_)
      attention.reserve(group_tokens() * heads_per_key(), model_.head_size, longest_);
  }

  void keep_outputs() {
    runs_.clear(), groups_.clear();
    for (const Run& run : outputs_) {
      const int to = rows();
      std::memmove(hidden_[to], hidden_[run.row], run.count * hidden_.stride() * sizeof(float));
      std::memmove(qkv_[to], qkv_[run.row], run.count * qkv_.stride() * sizeof(float));
      runs_.push_back({to, run.position, run.count, run.pages});
    }
  }

  void embed(int row, int token) {
    model_.embedding.read_row(token, hidden_[row]);
    for (int at = 0, half = model_.head_size / 2; at < half; ++at) {
      const float angle = tokens_[row].position * model_.frequencies[at];
      rotation_[row][at] = std::cos(angle) * model_.rotary_scale;
      rotation_[row][half + at] = std::sin(angle) * model_.rotary_scale;
    }
  }

  void write_cache(int layer) {
    normalise_hidden(model_.attention_norms + layer * width(), model_.qkv);
    pool_.run(model_.qkv.panels, [&](int panel, int) {
      model_.qkv.apply(layer, panel, normalised_, 0, rows(), [&](int row, Floats left, Floats right) {
        store(qkv_[row] + panel * kTileColumns, left);
        store(qkv_[row] + panel * kTileColumns + kLanes, right);
      });
    });
    const int size = model_.head_size;
    const float query_scale = 1 / std::sqrt(float(size));
    // By key head, so that threads do not write to the same lines of a page.
    pool_.run(model_.key_heads, [&](int key_head, int) {
      for (int row = 0; row < rows(); ++row) {
        float* const queries = qkv_[row] + key_head * heads_per_key() * size;
        float* const key = qkv_[row] + (model_.heads + key_head) * size;
        for (int head = 0; head < heads_per_key(); ++head)
          position_head(layer, row, queries + head * size, model_.query_norms, query_scale);
        position_head(layer, row, key, model_.key_norms, 1);
        const Token& token = tokens_[row];
        with_cache(layer, key_head, [&](const auto& cache) {
          cache.write(token.page, token.position % kPageTokens, key, key + model_.key_heads * size, token.newest);
        });
      }
    });
  }

  // Normalises, rotates and scales a query or a key, in place.
  void position_head(int layer, int row, float* head, const float* norms, float scale) {
    const int size = model_.head_size, half = size / 2;
    if (norms) normalise(head, norms + layer * size, size, model_.epsilon, head);
    for (int at = 0; at < half; at += kLanes) {
      const Floats cos = model_.rotates[layer] ? load<Floats>(rotation_[row] + at) : splat(1);
      const Floats sin = model_.rotates[layer] ? load<Floats>(rotation_[row] + half + at) : splat(0);
      const Floats x = load<Floats>(head + at), y = load<Floats>(head + half + at);
      store(head + at, (x * cos - y * sin) * scale);
      store(head + half + at, (y * cos + x * sin) * scale);
    }
  }

  void attend(int layer) {
    const int window = std::min(model_.windows[layer], longest_);
    std::vector<Group>& groups = groups_[window];
    if (groups.empty()) {
      // Smaller groups where large ones would leave threads without a task.
      const int even = ceil_div(rows() * model_.key_heads, 3 * pool_.size());
      groups = group_runs(runs_, std::min(even, group_tokens()), window == longest_);
    }
    const int count = int(groups.size());
    pool_.run(count * model_.key_heads, [&](int task, int thread) {
      const int key_head = task / count, column = key_head * heads_per_key() * model_.head_size;
      with_cache(layer, key_head, [&](const auto& cache) {
        attention_[thread].attend(groups[task % count], cache, heads_per_key(), window, column, qkv_, attended_.values);
      });
    });
    add_to_hidden(model_.attention_out, layer, attended_);
  }

  void feed_forward(int layer) {
    normalise_hidden(model_.mlp_norms + layer * width(), model_.gate_up);
    // Two panels to a task, whose outputs then fill whole cache lines.
    pool_.run(model_.gate_up.panels / 2, [&](int task, int) {
      for (int panel = 2 * task; panel < 2 * task + 2; ++panel)
        model_.gate_up.apply(layer, panel, normalised_, 0, rows(), [&](int row, Floats gate, Floats up) {
          store(activated_.values[row] + panel * kLanes, gate / (1.f + exponential(-gate)) * up);
        });
    });
    add_to_hidden(model_.down, layer, activated_);
  }

  // `wanted` has a bit for each token. A panel in which none is set is not read, and its logits are minus infinity.
  void write_logits(const uint32_t* wanted, float* logits) {
    normalise_hidden(model_.final_norm, model_.head);
    const size_t stride = size_t(model_.head.panels) * kTileColumns;
    const Floats never = splat(-std::numeric_limits<float>::infinity());
    pool_.run(model_.head.panels, [&](int panel, int) {
      const int first = panel * kTileColumns;
      const auto write = [&](int row, Floats left, Floats right) {
        store(logits + row * stride + first, left);
        store(logits + row * stride + first + kLanes, right);
      };
      if (!wanted || wanted[first / 32] >> first % 32 << (32 - kTileColumns))
        model_.head.apply(0, panel, normalised_, 0, rows(), write);
      else
        for (int row = 0; row < rows(); ++row) write(row, never, never);
    });
  }

  void normalise_hidden(const float* weights, const Linear& reader) {
    each_row(rows(), [&](int row) {
      normalise(hidden_[row], weights, width(), model_.epsilon, normalised_.values[row]);
      reader.prepare(normalised_, row);
    });
  }

  void add_to_hidden(const Linear& linear, int layer, Activations& input) {
    if (linear.is_quantised()) each_row(rows(), [&](int row) { linear.prepare(input, row); });
    pool_.run(linear.panels, [&](int panel, int) {
      linear.apply(layer, panel, input, 0, rows(), [&](int row, Floats left, Floats right) {
        float* const to = hidden_[row] + panel * kTileColumns;
        store(to, load<Floats>(to) + left);
        store(to + kLanes, load<Floats>(to + kLanes) + right);
      });
    });
  }

  template <class Visit>
  void each_row(int count, Visit visit) {
    constexpr int kRowsPerTask = 8;
    pool_.run(ceil_div(count, kRowsPerTask), [&](int task, int) {
      for (int row = task * kRowsPerTask; row < std::min(count, (task + 1) * kRowsPerTask); ++row) visit(row);
    });
  }

  template <class Visit>
  void with_cache(int layer, int key_head, Visit visit) const {
    const size_t head = 2 * kPageTokens * model_.head_size, page = head * model_.key_heads;
    const size_t first = size_t(layer) * model_.pages * page + key_head * head;
    if (model_.narrow_cache)
      visit(HeadCache<Narrow>{static_cast<Narrow*>(model_.cache) + first, page, model_.head_size});
    else
      visit(HeadCache<Operand>{static_cast<Operand*>(model_.cache) + first, page, model_.head_size});
  }

  const Model model_;
  Pool pool_;
  std::vector<Attention> attention_;  // for each thread

  std::vector<Run> runs_, outputs_;
  std::vector<Token> tokens_;
  std::map<int, std::vector<Group>> groups_;  // by window
  int longest_ = 0;
  Matrix<float> hidden_, rotation_, qkv_;
  Activations normalised_, attended_, activated_;
};

}  // namespace mortise

#pragma GCC visibility push(default)
extern "C" {

int mortise_lanes() { return mortise::kLanes; }

// Fills some panels of a quantised stack from the same panels in bfloat16. Threads may fill different ones at once.
void mortise_quantise(const mortise::Linear* linear, size_t first, int count, const mortise::Bf16* from) {
  for (int panel = 0; panel < count; ++panel) linear->quantised(first + panel).fill(from + panel * linear->panel_size());
}

// Null when there is no memory or no thread to be had.
mortise::Stepper* mortise_create(const mortise::Model* model, int threads) try {
  return new mortise::Stepper(*model, threads);
} catch (const std::exception&) {
  return nullptr;
}

void mortise_destroy(mortise::Stepper* stepper) { delete stepper; }

// False when there is no memory for the step's activations.
bool mortise_step(mortise::Stepper* stepper, const mortise::Chunk* chunks, int count, const int32_t* tokens,
                  const int32_t* pages, const uint32_t* wanted, float* logits) try {
  stepper->step(chunks, count, tokens, pages, wanted, logits);
  return true;
} catch (const std::bad_alloc&) {
  return false;
}
}
#pragma GCC visibility pop
