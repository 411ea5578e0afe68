// Linked into the static binary only. A static glibc would load the host's name service modules, such as mdns4 or
// resolve, and with them a second glibc of another version, which may crash. These two are built in.
#include <nss.h>

__attribute__((constructor)) static void use_built_in_lookups(void) {
    __nss_configure_lookup("hosts", "files dns");
}
