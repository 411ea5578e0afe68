// Cases in C++, whose blocks have types and are allocated deep in the standard library.
#include "driver.h"

#include <array>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <thread>
#include <vector>

// A session's own callback owns it, so it is lost and never destroyed.
struct Session {
    virtual ~Session() = default;
    std::function<void()> on_close;
    std::array<char, 3000> input;
};

FRAME void open_session() {
    auto session = std::make_shared<Session>();
    fill(session->input.data(), session->input.size());
    session->on_close = [session] { session->input[0] = 0; };
}

FRAME void build_reply() {
    std::map<int, std::string> headers;
    for (int index = 0; index < 6; index++)
        headers[index] = std::string(40 + pick(3000), 'h');
    fill(headers[0].data(), 1);
}

static void cycle(long) {
    for (int request = 0; request < 25; request++) {
        open_session();
        build_reply();
    }
}

// Each view subscribes, and none unsubscribes. The views hold most of their bytes in a member.
struct Observer {
    virtual ~Observer() = default;
};

struct ChartView : Observer {
    std::vector<double> points = std::vector<double>(500, 1.0);
};

std::vector<std::unique_ptr<Observer>> theme_observers;

FRAME void show_chart() {
    theme_observers.push_back(std::make_unique<ChartView>());
}

static void observers(long) {
    for (int request = 0; request < 25; request++) {
        show_chart();
        build_reply();
    }
}

static void churn(long) {
    for (int request = 0; request < 100; request++)
        build_reply();
}

// Threads come and go, and each is joined.
static void short_threads(long) {
    for (int request = 0; request < 2; request++)
        std::thread(build_reply).join();
}

int main(int argc, char **argv) {
    static const scenario scenarios[] = {
        {"cycle", nullptr, cycle},
        {"observers", nullptr, observers},
        {"churn", nullptr, churn},
        {"short-threads", nullptr, short_threads},
        {},
    };
    return drive(scenarios, argc, argv);
}
