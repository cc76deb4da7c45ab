// Causal attention over a paged cache.
//
// Tokens whose sequences begin with the same pages are attended together, so that those pages are read once. Each
// query still adds up its keys in the order of their positions, so its result does not depend on its company.
#pragma once

#include <algorithm>
#include <limits>
#include <vector>

#include "matrix.h"

namespace mortise {

constexpr int kPageTokens = 16;
constexpr int kPair = kPerLane<Operand>;

// Consecutive tokens of one sequence.
struct Run {
  int row, position, count;  // the first one's row in the step, and its place in the sequence
  const int32_t* pages;

  int end() const { return position + count; }
  int full_pages() const { return position / kPageTokens; }
};

// Runs that are attended together.
struct Group {
  std::vector<Run> runs;
  int tokens, shared_pages;
};

inline std::vector<Group> group_runs(std::vector<Run> runs, int most_tokens, bool share) {
  std::sort(runs.begin(), runs.end(), [](const Run& a, const Run& b) {
    return std::lexicographical_compare(a.pages, a.pages + a.full_pages(), b.pages, b.pages + b.full_pages());
  });
  std::vector<Group> groups;
  for (const Run& whole : runs) {
    for (int done = 0; done < whole.count; done += most_tokens) {
      const Run run{whole.row + done, whole.position + done, std::min(most_tokens, whole.count - done), whole.pages};
      if (share && !groups.empty() && groups.back().tokens + run.count <= most_tokens) {
        Group& last = groups.back();
        const int32_t* end = run.pages + std::min(last.shared_pages, run.full_pages());
        const int common = int(std::mismatch(run.pages, end, last.runs[0].pages).first - run.pages);
        if (2 * common > last.shared_pages) {
          last.runs.push_back(run);
          last.tokens += run.count;
          last.shared_pages = common;
          continue;
        }
      }
      groups.push_back({{run}, run.count, share ? run.full_pages() : 0});
    }
  }
  return groups;
}

// The pages of one key head in one layer. Both halves of a page are laid out as the right side of their product:
// keys as [size / kPair, kPageTokens, kPair], and values as [kPageTokens / kPair, size, kPair].
template <class Stored>
struct HeadCache {
  Stored* first_page;
  size_t page_stride;
  int size;

  Stored* keys(int page) const { return first_page + page * page_stride; }
  Stored* values(int page) const { return keys(page) + kPageTokens * size; }

  void write(int page, int slot, const float* key, const float* value, bool newest) const {
    Stored* const key_to = keys(page) + slot * kPair;
    Stored* const value_to = values(page) + slot / kPair * kPair * size + slot % kPair;
    Stored rounded[kLanes];
    for (int at = 0; at < size; at += kLanes) {
      store(rounded, load<Floats>(key + at));
      for (int lane = 0; lane < kLanes; lane += kPair)
        std::copy_n(rounded + lane, kPair, key_to + (at + lane) * kPageTokens);
      store(rounded, load<Floats>(value + at));
      for (int lane = 0; lane < kLanes; ++lane) value_to[(at + lane) * kPair] = rounded[lane];
    }
    // The other half of a pair gets a weight of zero, which would not cancel a NaN left by the page's last user.
    if (newest && (slot + 1) % kPair)
      for (int at = 0; at < size; ++at) value_to[at * kPair + 1] = Stored{};
  }
};

// One thread's memory and routines. A query is one head of one token; a token's heads are neighbours.
class Attention {
 public:
  void reserve(int queries, int head_size, int longest) {
    queries_.reshape(queries, head_size);
    results_.reshape(queries, head_size);
    scores_.reshape(queries, longest + kPageTokens + kTileColumns);
    weights_.reshape(queries, longest + kPageTokens);
    totals_.resize(queries);
  }

  // Attends with the `heads` query heads of one key head, which start at `column` in both matrices. A `cap`
  // of zero is none.
  template <class Cache>
  void attend(const Group& group, const Cache& cache, int heads, int window, float cap, int column,
              Matrix<float>& input, Matrix<Operand>& output) {
    const auto each_query = [&](auto visit) {
      int query = 0;
      for (const Run& run : group.runs)
        for (int token = 0; token < run.count; ++token)
          for (int head = 0; head < heads; ++head) visit(query++, run, token, column + head * cache.size);
    };
    const auto first_key = [&](int position) { return std::max(0, position + 1 - window); };
    const auto first_page = [&](const Run& run) { return first_key(run.position) / kPageTokens; };
    const auto each_span = [&](auto visit) {
      const int shared = group.shared_pages * kPageTokens;
      if (shared) visit(Span{0, group.tokens * heads, group.runs[0].pages, 0, shared});
      int query = 0;
      for (const Run& run : group.runs) {
        const int begin = std::max(shared, first_page(run) * kPageTokens);
        visit(Span{query, run.count * heads, run.pages, begin, run.end()});
        query += run.count * heads;
      }
    };

    each_query([&](int query, const Run& run, int token, int from) {
      for (int at = 0; at < cache.size; at += kLanes) {
        store(queries_[query] + at, load<Floats>(input[run.row + token] + from + at));
        store(results_[query] + at, Floats{});
      }
    });
    each_span([&](const Span& span) { score(span, cache); });
    each_query([&](int query, const Run& run, int token, int) {
      const int position = run.position + token;
      weigh(query, first_page(run) * kPageTokens, run.end(), first_key(position), position, cap);
    });
    each_span([&](const Span& span) { mix(span, cache); });
    each_query([&](int query, const Run& run, int token, int to) {
      const float scale = 1 / totals_[query];
      for (int at = 0; at < cache.size; at += kLanes)
        store(output[run.row + token] + to + at, load<Floats>(results_[query] + at) * scale);
    });
  }

 private:
  // The processor cannot guess where the next pages are, so those this many positions ahead are asked for.
  static constexpr int kAhead = 4 * kPageTokens;

  // Some queries, and the positions from `begin`, which starts a page, to `end`, for which they have the same pages.
  struct Span {
    int first_query, queries;
    const int32_t* pages;
    int begin, end;
  };

  // Writes whole tiles, so it leaves rubbish after the span's end.
  template <class Cache>
  void score(const Span& span, const Cache& cache) {
    const auto keys_at = [&](int position) {
      return cache.keys(span.pages[std::min(position, span.end - 1) / kPageTokens]) + position % kPageTokens * kPair;
    };
    const size_t stride = queries_.stride();
    for (int position = span.begin; position < span.end; position += kTileColumns) {
      const auto *left_keys = keys_at(position), *right_keys = keys_at(position + kLanes);
      const auto *left_ahead = keys_at(position + kAhead), *right_ahead = keys_at(position + kAhead + kLanes);
      for_each_tile(span.queries, [&](auto height, int first) {
        first += span.first_query;
        typename decltype(height)::Sums sums{};
        const Operand* queries = queries_[first];
        for (size_t at = 0, size = cache.size; at < size; at += kPair) {
          prefetch(left_ahead + at * kPageTokens);
          if constexpr (kTileColumns > kPageTokens) prefetch(right_ahead + at * kPageTokens);
          sums.add(queries + at, stride, left_keys + at * kPageTokens, right_keys + at * kPageTokens);
        }
        sums.each_row([&](int row, Floats left, Floats right) {
          store(scores_[first + row] + position, left);
          store(scores_[first + row] + position + kLanes, right);
        });
      });
    }
  }

  // The softmax's numerators from `begin` to `end`, zero outside of the visible positions, and their total.
  void weigh(int query, int begin, int end, int first_visible, int last_visible, float cap) {
    float* const scores = scores_[query];
    Operand* const weights = weights_[query];
    const float hidden = -std::numeric_limits<float>::infinity();
    end = ceil_div(end, kLanes) * kLanes;
    for (int at = begin; cap && at < end; at += kLanes) store(scores + at, capped(load<Floats>(scores + at), cap));
    std::fill(scores + begin, scores + first_visible, hidden);
    std::fill(scores + last_visible + 1, scores + end, hidden);
    Floats peaks = splat(hidden), totals{};
    for (int at = begin; at < end; at += kLanes) peaks = larger(peaks, load<Floats>(scores + at));
    const float peak = max_of(peaks);
    for (int at = begin; at < end; at += kLanes) {
      const Floats numerators = exponential(load<Floats>(scores + at) - peak);
      totals += numerators;
      store(weights + at, numerators);
    }
    totals_[query] = sum_of(totals);
  }

  template <class Cache>
  void mix(const Span& span, const Cache& cache) {
    // So many values stay in the nearest cache while all tiles go over them.
    constexpr int kStretch = 4 * kPageTokens;
    const size_t stride = weights_.stride();
    for (int begin = span.begin; begin < span.end; begin += kStretch) {
      const int end = std::min(begin + kStretch, span.end);
      for_each_tile(span.queries, [&](auto height, int first) {
        first += span.first_query;
        const Operand* weights = weights_[first];
        for (int column = 0; column < cache.size; column += kTileColumns) {
          typename decltype(height)::Sums sums;
          sums.each_row([&](int row, Floats& left, Floats& right) {
            left = load<Floats>(results_[first + row] + column);
            right = load<Floats>(results_[first + row] + column + kLanes);
          });
          for (int page = begin; page < end; page += kPageTokens) {
            const auto* values = cache.values(span.pages[page / kPageTokens]) + column * kPair;
            // Each pass over the columns fetches its share of a later page, in the order of the addresses.
            const auto* ahead = cache.values(span.pages[std::min(page + kAhead, span.end - 1) / kPageTokens]) +
                                column * kPageTokens;
            for (size_t slot = 0, slots = std::min(kPageTokens, end - page); slot < slots; slot += kPair) {
              prefetch(ahead + slot * kTileColumns);
              if constexpr (kLanes == 16) prefetch(ahead + slot * kTileColumns + kLanes * kPair);
              const auto* left = values + slot * cache.size;
              sums.add(weights + page + slot, stride, left, left + kLanes * kPair);
            }
          }
          sums.each_row([&](int row, Floats left, Floats right) {
            store(results_[first + row] + column, left);
            store(results_[first + row] + column + kLanes, right);
          });
        }
      });
    }
  }

  Matrix<Operand> queries_, weights_;
  Matrix<float> scores_, results_;
  std::vector<float> totals_;
};

}  // namespace mortise
