// Functions that GCC gives no linkage name, and overloads. Built with -DINLINE they are all inlined
// into main, and otherwise none is; either way they must have the same names.
#include <ctime>
#include <string>
#include <vector>

#ifdef INLINE
#define HOW __attribute__((always_inline))
#else
#define HOW __attribute__((noinline))
#endif
#define FREE inline HOW
// Each differs from the others, so that no two functions are folded into one.
#define WORK burn(__COUNTER__)

volatile long sink;

// Takes 10 ms of CPU.
__attribute__((noinline)) void burn(long mark) {
    for (clock_t end = clock() + CLOCKS_PER_SEC / 100; clock() < end;)
        for (int i = 0; i < 200000; i++) sink = mark;
}

typedef struct {
    int x;
} Point;

namespace app {
namespace {
struct Parser {
    HOW Parser() { WORK; }
    HOW ~Parser() { WORK; }
    HOW void run(long) { WORK; }
    HOW void get() { WORK; }
    HOW void get() const { WORK; }
    HOW void take(const std::string &) & { WORK; }
    HOW void take(const std::string &) && { WORK; }
    HOW operator unsigned long() { return WORK, 0; }
    HOW bool operator<(const Parser &) { return WORK, true; }
    template <class T> HOW void visit(T) { WORK; }
    void later();
    struct Inner {
        HOW void run() { WORK; }
    };
};
FREE void Parser::later() { WORK; }

struct Writer {
    HOW void run(long) { WORK; }
};

enum class Mode { slow, fast };
template <class T, unsigned long N, Mode M = Mode::fast, int I = -1> struct Box {
    HOW void get() { WORK; }
};
template <class... T> FREE void pack(T...) { WORK; }
} // namespace

static FREE void score(int) { WORK; }
static FREE void score(const char *const *, Point) { WORK; }
static FREE void score(int (*)(long), int (&)[3]) { WORK; }
template <class F> FREE void apply(F f) { WORK, f(1); }

FREE void shared(int) { WORK; }
FREE void shared(long) { WORK; }
} // namespace app

static FREE void host(int) {
    app::apply([](int) HOW { WORK; });
    app::apply([](int) HOW { WORK, []() HOW { WORK; }(); });
    [](const auto &, long) HOW { WORK; }(1.0, 2);
    struct Local {
        HOW void run() { WORK; }
    };
    Local().run();
}

int main() {
    using namespace app;
    int three[3];
    std::string text;
    Parser parser;
    parser.run(1), parser.get(), static_cast<const Parser &>(parser).get();
    parser.take(text), static_cast<Parser &&>(parser).take(text);
    sink = parser, sink = parser < parser;
    parser.visit("text"), parser.later(), Parser::Inner().run(), Writer().run(1);
    Box<std::vector<const Writer *>, 64>().get(), pack(1, 2UL), pack();
    score(1), score(nullptr, Point()), score(nullptr, three), shared(1), shared(1L);
    host(1);
}
