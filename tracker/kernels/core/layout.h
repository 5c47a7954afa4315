// Compile-time checks for all code that relies on the order of a struct's members. With them, moving a member is
// either harmless or an error of the compiler.
//
// SIMD lanes load and store a record four floats at a time. A record that also has integers therefore has a "twin": a
// struct template whose members are all of its one type, and hold an integer as the bits of a float. A twin mirrors a
// whole record or a stretch of it. WORDS_OF declares which member each word mirrors, and `words_in` is the only cast:
//
//   WORDS_OF(Layer, Outline, WORD(position), WORD(span_low), WORD(span_high), WORD(is_disc));
//   const Outline<float>& outline = words_in<Outline>(layer);
//
// A struct that code fills by position, as in `Range{first, last + 1}`, declares that order. Any other is filled by
// name.
//
//   KEEP_ORDER(Range, MEMBER(begin), MEMBER(end));
#pragma once
#include "core/platform.h"

namespace tracker {
namespace layout {

// The bytes that a member takes in its struct.
struct Bytes {
  int offset, size;
};
// A word of a twin, and the member of the record that it mirrors.
struct Mirrored {
  Bytes in_twin, in_record;
};

// Tells whether the members start their struct, and follow each other in this order.
template <int count>
DEVICE constexpr bool are_in_order(const Bytes (&members)[count]) {
  for (int i = 0, end = 0; i < count; end += members[i++].size)
    if (members[i].offset != end) return false;
  return true;
}

// Tells whether the words fill their twin in this order, and the record's members follow each other in the same way.
template <int count>
DEVICE constexpr bool are_mirrored(const Mirrored (&words)[count], int twin_size) {
  int end = 0;
  for (int i = 0; i < count; end += words[i++].in_twin.size)
    if (words[i].in_twin.offset != end || words[i].in_record.offset != words[0].in_record.offset + end ||
        words[i].in_twin.size != words[i].in_record.size)
      return false;
  return end == twin_size;
}

}  // namespace layout

// Only the macros below define these, so a twin without a WORDS_OF cannot be used.
template <class Record, template <class> class Twin>
struct WordsOf;
template <class Record>
struct OrderOf;

#define BYTES_OF(Struct, member) \
  layout::Bytes { (int)OFFSET(Struct, member), (int)sizeof(((Struct*)0)->member) }

// Entries of WORDS_OF: a word that mirrors the member of its name, one that mirrors another member, and one that holds
// two shorts in its low and its high half.
#define WORD(name) WORD_FOR(name, name)
#define WORD_FOR(word, member) \
  layout::Mirrored { BYTES_OF(Words, word), BYTES_OF(Record, member) }
#define WORD_FOR_SHORTS(word, low, high) HALF_WORD_FOR(word, 0, low), HALF_WORD_FOR(word, 2, high)
#define HALF_WORD_FOR(word, byte, member) \
  layout::Mirrored { {(int)OFFSET(Words, word) + byte, 2}, BYTES_OF(Record, member) }

#define WORDS_OF(Struct, Twin, ...)                                                                            \
  template <>                                                                                                  \
  struct WordsOf<Struct, Twin> {                                                                               \
    typedef Struct Record;                                                                                     \
    typedef Twin<float> Words;                                                                                 \
    static constexpr layout::Mirrored words[] = {__VA_ARGS__};                                                 \
    static constexpr int offset = words[0].in_record.offset;                                                   \
    static_assert(layout::are_mirrored(words, sizeof(Words)),                                                  \
                  #Twin " must mirror " #Struct ": keep the members of both in the order of their WORDS_OF");  \
    static_assert(offset % alignof(Words) == 0 && alignof(Record) % alignof(Words) == 0,                       \
                  #Twin " must be aligned within " #Struct ", because a GPU loads four of its words at once"); \
  }

// An entry of KEEP_ORDER.
#define MEMBER(name) BYTES_OF(Record, name)

#define KEEP_ORDER(Struct, ...)                                                                                \
  template <>                                                                                                  \
  struct OrderOf<Struct> {                                                                                     \
    typedef Struct Record;                                                                                     \
    static constexpr layout::Bytes members[] = {__VA_ARGS__};                                                  \
    static_assert(layout::are_in_order(members), #Struct " is filled by position: keep its members in order"); \
  }

// Returns the stretch of a record that a twin mirrors.
template <template <class> class Twin, class Record>
DEVICE const Twin<float>& words_in(const Record& record) {
  return *(const Twin<float>*)((const char*)&record + WordsOf<Record, Twin>::offset);
}
template <template <class> class Twin, class Record>
DEVICE Twin<float>& words_in(Record& record) {
  return *(Twin<float>*)((char*)&record + WordsOf<Record, Twin>::offset);
}

}  // namespace tracker
