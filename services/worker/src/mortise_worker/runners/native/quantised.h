// Weights of 8 or 4 bits, activations of 8, and their product.
//
// Both sides are cut into blocks of 32 inputs, each with a scale of its own, so a row never depends on another. Both
// are first turned by a Hadamard matrix. That leaves their product as it was, but spreads an outlier over its block,
// where it would otherwise take all of the block's range.
//
// The scales also bound the length of each half of a block. By Cauchy and Schwarz, the product of two halves then fits
// in 16 bits, so a processor without VNNI widens its sums once in a block, and not after each multiplication.
#pragma once

#include <algorithm>
#include <cmath>
#include <initializer_list>

#include "matrix.h"

namespace mortise {

// Element i of a block is byte i / kBlockWords of word i % kBlockWords, so each half meets one half of `ByteSums`.
constexpr int kBlock = 32, kBlockWords = kBlock / 4;
// Rounding 16 numbers adds at most 2 to their length.
constexpr float kWeightLength = 204, kActivationLength = 157;
static_assert((kWeightLength + 2) * (kActivationLength + 2) <= INT16_MAX);

// Weights are stored without a sign, as this much more than they are.
constexpr int zero_of(int bits) { return 1 << (bits - 1); }

// The Hadamard transform, in place. Doing it twice multiplies by Count.
template <int Count, class T>
inline void turn(T (&values)[Count]) {
#pragma GCC unroll 5
  for (int apart = 1; apart < Count; apart *= 2)
#pragma GCC unroll 32
    for (int at = 0; at < Count; ++at)
      if (!(at & apart)) {
        const T first = values[at], second = values[at + apart];
        values[at] = first + second, values[at + apart] = first - second;
      }
}

struct ActivationBlock {
  uint32_t words[kBlockWords];
  float scale;
  uint32_t start;  // of a lane of `ByteSums`, which cancels the weights' zero

  // Four lanes on every instruction set, as most of the work is across lanes.
  using Quad = float __attribute__((vector_size(16)));
  using QuadWords = uint32_t __attribute__((vector_size(16)));

  static ActivationBlock of(const Operand* from, int weight_bits) {
    const auto most = [](Quad a, Quad b) { return a > b ? a : b; };
    const auto size = [](Quad a) { return Quad(QuadWords(a) & 0x7fffffff); };
    const auto total = [](auto a) { return (a[0] + a[2]) + (a[1] + a[3]); };

    Quad quads[8], squares[2]{}, peaks{};
#pragma GCC unroll 8
    for (int at = 0; at < 8; ++at, from += 4) {
      Quad q{widen(from[0]), widen(from[1]), widen(from[2]), widen(from[3])};
      q = q * Quad{1, -1, 1, -1} + Quad{q[1], q[0], q[3], q[2]};
      quads[at] = q * Quad{1, 1, -1, -1} + Quad{q[2], q[3], q[0], q[1]};
    }
    turn(quads);
#pragma GCC unroll 4
    for (int at : {0, 1, 4, 5}) {
      // These two will be neighbouring bytes, whose products with 255 must fit in 16 bits together.
      const Quad first = quads[at], second = quads[at + 2];
      peaks = most(peaks, most(size(first + second), most(size(first), size(second))));
      squares[at / 4] += first * first + second * second;
    }
    const float peak = std::max(std::max(peaks[0], peaks[1]), std::max(peaks[2], peaks[3]));
    const float length = std::sqrt(std::max(total(squares[0]), total(squares[1])));

    ActivationBlock block;
    // In this order, a NaN reaches the scale.
    block.scale = std::max(length / kActivationLength, std::max(peak / 127, 1e-18f));
    const float inverse = 1 / block.scale;
    QuadWords words[2]{}, sums[2]{};
#pragma GCC unroll 8
    for (int at = 0; at < 8; ++at) {
      const QuadWords whole = QuadWords(quads[at] * inverse + kRounder) - QuadWords(Quad{} + kRounder);
      words[at % 2] |= (whole & 0xff) << at / 2 * 8;
      sums[at / 4] -= whole * zero_of(weight_bits);
    }
    std::memcpy(block.words, words, sizeof words);
    block.start = lane_of_sums(total(sums[0]), total(sums[1]));
    return block;
  }
};

// A block of weights has a scale of one byte: a sign, three bits of exponent and four of mantissa, from 2 to 496.
struct ScaleCode {
  static constexpr int kShift = 19;
  static constexpr uint32_t kLeast = 0x40000000;

  static Floats decode(Words sign_extended) { return Floats((sign_extended << kShift & 0x83f80000) | kLeast); }
  // The least code whose scale is at least `size`, which may be out of range.
  static Ints covering(Floats size) { return Ints(Words(size) + ((1 << kShift) - 1) - kLeast) >> kShift; }
};

// The weights of kTileColumns outputs.
struct QuantisedPanel {
  // [blocks, kBlockWords * bits / 8, kTileColumns]. With 4 bits, two words share one: the first has the low nibbles.
  uint32_t* words;
  int8_t* codes;  // [blocks, kTileColumns]
  float* unit;    // multiplies all of the panel's scales
  int blocks, bits;

  // Takes a panel of bfloat16, as [inputs / 2, kTileColumns, 2].
  void fill(const Bf16* from) const {
    Floats values[kBlock], peaks = splat(1e-18f), faults{};
    for (int place = 0; place < 2 * blocks; ++place) {
      read_turned(from, place, values);
      peaks = larger(peaks, size_of(natural_scale(values)));
      faults += values[0] * 0.f;
    }
    // Leaves a few codes above the largest scale. A weight that is not finite still spoils the outputs.
    const float step = max_of(peaks) / 448 + sum_of(faults);
    *unit = step / kBlock;
    for (int place = 0; place < 2 * blocks; ++place) {
      read_turned(from, place, values);
      for (Floats& value : values) value *= 1 / step;
      write(place, values, best_code(values));
    }
  }

  // The weights of one output.
  void read(int column, float* to) const {
    for (int block = 0; block < blocks; ++block, to += kBlock) {
      const float scale = *unit * ScaleCode::decode(Words{} + uint32_t(codes[block * kTileColumns + column]))[0];
      float values[kBlock];
      for (int at = 0; at < kBlock; ++at)
        values[at] = scale * (int(word_of(block, at)[column] >> shift_of(at) & ((1 << bits) - 1)) - zero_of(bits));
      turn(values);
      std::copy_n(values, kBlock, to);
    }
  }

  // Adds the products with Rows rows of `input` to `totals`, which are still to be multiplied by `unit`.
  // They are volatile so that they stay in memory, and leave the registers to the sums of bytes.
  template <int Bits, int Rows>
  void multiply(Matrix<ActivationBlock>& input, int first, Lookahead ahead, volatile Tile<kTileRows>& totals) const {
    const ActivationBlock* rows[Rows];
#pragma GCC unroll 8
    for (int row = 0; row < Rows; ++row) rows[row] = input[first + row];
    const uint32_t* weights = words;
    const int8_t* code = codes;
    for (const int8_t* end = code + blocks * kTileColumns; code < end; code += kTileColumns) {
      ByteSums left[Rows], right[Rows];
#pragma GCC unroll 8
      for (int row = 0; row < Rows; ++row) left[row] = right[row] = ByteSums(splat_word(&rows[row]->start));
      const auto add = [&](int word, Words l, Words r) {
#pragma GCC unroll 8
        for (int row = 0; row < Rows; ++row) {
          const Words four = splat_word(rows[row]->words + word);
          left[row] = add_products(left[row], l, four);
          right[row] = add_products(right[row], r, four);
        }
      };
#pragma GCC unroll 8
      for (int word = 0; word < kBlockWords; word += 8 / Bits, weights += kTileColumns) {
        ahead.step();
        const Words l = load<Words>(weights), r = load<Words>(weights + kLanes);
        if constexpr (Bits == 8) {
          add(word, l, r);
        } else {
          add(word, l & 0x0f0f0f0f, r & 0x0f0f0f0f);
          add(word + 1, l >> 4 & 0x0f0f0f0f, r >> 4 & 0x0f0f0f0f);
        }
      }
      const Floats left_scales = ScaleCode::decode(load_bytes(code));
      const Floats right_scales = ScaleCode::decode(load_bytes(code + kLanes));
#pragma GCC unroll 8
      for (int row = 0; row < Rows; ++row) {
        const Floats scale = splat(rows[row]++->scale);
        totals.left[row] = multiply_add(to_floats(left[row]), left_scales * scale, totals.left[row]);
        totals.right[row] = multiply_add(to_floats(right[row]), right_scales * scale, totals.right[row]);
      }
    }
  }

 private:
  using Values = Floats[kBlock];

  static Floats size_of(Floats values) { return Floats(Words(values) & 0x7fffffff); }
  uint32_t* word_of(int block, int at) const {
    return words + (block * kBlockWords + at % kBlockWords) * bits / 8 * kTileColumns;
  }
  int shift_of(int at) const { return at / kBlockWords * 8 + (bits == 4 ? at % 2 * 4 : 0); }

  // A place is the left or the right half of a block's outputs. Each lane is one output.
  static void read_turned(const Bf16* from, int place, Values& values) {
    from += place / 2 * kBlock * kTileColumns + place % 2 * 2 * kLanes;
    for (int at = 0; at < kBlock; at += 2) {
      const Words pair = load<Words>(from + at * kTileColumns);
      values[at] = Floats(pair << 16), values[at + 1] = Floats(pair & 0xffff0000);
    }
    turn(values);
  }

  // The scale at which the values just fit. With 4 bits, its sign puts the farthest value at -8, as there is no 8.
  Floats natural_scale(const Values& values) const {
    Floats highest{}, lowest{}, squares[2]{};
    for (int at = 0; at < kBlock; ++at) {
      highest = larger(highest, values[at]), lowest = smaller(lowest, values[at]);
      squares[2 * at / kBlock] += values[at] * values[at];
    }
    const Floats farthest = highest > -lowest ? highest : lowest;
    if (bits == 4) return farthest / -8.f;
    Floats lengths = larger(squares[0], squares[1]);
    for (int lane = 0; lane < kLanes; ++lane) lengths[lane] = std::sqrt(lengths[lane]);
    return larger(size_of(farthest) / 127.f, lengths / kWeightLength);
  }

  Floats rounded(Floats values) const {
    const Floats zero = splat(zero_of(bits));
    return (smaller(larger(values, -zero), zero - 1.f) + kRounder) - kRounder;
  }

  // Of the codes near the natural scale, the one that loses least. Only 4 bits may go below it, and so clip.
  Ints best_code(const Values& values) const {
    const Floats natural = natural_scale(values);
    const Ints sign = Ints(natural) >> 31 & ~127, near = ScaleCode::covering(size_of(natural));
    Ints best{};
    Floats least = splat(INFINITY);
    for (int change = bits == 4 ? -4 : 0; change <= 3; ++change) {
      Ints code = near + change;
      code = (code < 0 ? Ints{} : code > 127 ? Ints{} + 127 : code) | sign;
      const Floats scale = ScaleCode::decode(Words(code)), inverse = 1.f / scale;
      Floats loss{};
      for (const Floats& value : values) {
        const Floats error = rounded(value * inverse) * scale - value;
        loss += error * error;
      }
      best = loss < least ? code : best;
      least = smaller(loss, least);
    }
    return best;
  }

  void write(int place, const Values& values, Ints code) const {
    const int block = place / 2, column = place % 2 * kLanes;
    const Floats inverse = 1.f / ScaleCode::decode(Words(code));
    for (int lane = 0; lane < kLanes; ++lane) codes[block * kTileColumns + column + lane] = int8_t(code[lane]);
    for (int at = 0; at < kBlock; ++at) {
      const Words stored = Words(rounded(values[at] * inverse) + (kRounder + zero_of(bits))) & 0xff;
      uint32_t* const to = word_of(block, at) + column;
      const Words joined = shift_of(at) ? load<Words>(to) | stored << shift_of(at) : stored;
      std::memcpy(to, &joined, sizeof joined);
    }
  }
};

}  // namespace mortise
