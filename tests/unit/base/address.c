#include "support.h"

#include "base/address.h"

static void endpoints_read_back(void **state)
{
    (void)state;
    static const char *const texts[] = {
        "localhost:0",         "0.0.0.0:65535", "[::]:1", "my_host.example.org.:80",
        "[fe80::1%eth0]:7443", "[::1]:7443"};
    struct error err;
    struct endpoint endpoint;
    for (size_t i = 0; i < COUNT_OF(texts); i++) {
        char text[ENDPOINT_TEXT_SIZE];
        ASSERT_OK(endpoint_parse(texts[i], &endpoint, &err));
        assert_string_equal(endpoint_format(&endpoint, text), texts[i]);
    }
    assert_string_equal(endpoint.host, "::1");
    assert_int_equal(endpoint.port, 7443);
}

static void bad_endpoints_show_the_right_form(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        {"::1:8000", "without brackets; write [::1]:8000"},
        {"2001:db8::5:50000", "write [2001:db8::5]:50000"},
        {"::1", "write [::1]:7443"},
        {"a:b:c", "too many colons"},
        {"host", "has no port; write HOST:PORT, such as host:7443"},
        {"[::1]", "such as [::1]:7443"},
        {"host:", "not a number"},
        {"host:65536", "not a number"},
        {"host:-1", "not a number"},
        {"host:80 ", "not a number"},
        {"[::1]80", "not a number"},
        {"", "no usable host"},
        {":80", "no usable host"},
        {"7443", "no usable host"},
        {"[::1:80", "no usable host"},
        {"[host]:80", "no usable host"},
        {"a b:80", "no usable host"},
        {"a..b:80", "no usable host"},
        {"10.1:80", "no usable host"},
        {"a\n:80", "\"a\\n:80\""},
        {"https://host:80", "write only HOST:PORT"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct error err;
        struct endpoint endpoint;
        ASSERT_FAILS(endpoint_parse(cases[i][0], &endpoint, &err), STATUS_INVALID, cases[i][1]);
    }
}

static void addresses_get_one_spelling(void **state)
{
    (void)state;
    static const char *const cases[][3] = {
        {"fl.example.org:7443", "https://fl.example.org:7443", "fl.example.org:7443"},
        {"HTTPS://FL.Example.org/", "https://fl.example.org", "fl.example.org:443"},
        {"https://host:443/Fl/v1.0//", "https://host/Fl/v1.0", "host:443"},
        {"https://[::1]", "https://[::1]", "[::1]:443"},
        {"MQTT://Broker:1883/", "mqtt://broker", "broker:1883"},
        {"mqtts://broker/fl/a", "mqtts://broker/fl/a", "broker:8883"},
        {"mqtts://broker:443", "mqtts://broker:443", "broker:443"},
        {"[::1]:080/a", "https://[::1]:80/a", "[::1]:80"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct error err;
        struct endpoint endpoint;
        char url[ADDRESS_SIZE];
        char text[ENDPOINT_TEXT_SIZE];
        ASSERT_OK(address_parse(cases[i][0], url, &endpoint, &err));
        assert_string_equal(url, cases[i][1]);
        assert_string_equal(endpoint_format(&endpoint, text), cases[i][2]);
        ASSERT_OK(address_parse(url, url, &endpoint, &err));
        assert_string_equal(url, cases[i][1]);
    }
}

static void bad_addresses_get_a_reason(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        {"http://host", "not encrypted"},
        {"mqtt://me:secret@host", "ROUNDEL_MQTT_PASSWORD"},
        {"mqtts://host/a/+", "unusable path"},
        {"mqtts://host:x", "such as mqtts://host:"},
        {"ftp://host", "unknown scheme"},
        {"https://::1:7443", "write https://[::1]:7443"},
        {"host", "such as https://host:7443"},
        {"https://", "no usable host"},
        {"http://me:secret@host", "user name or password"},
        {"https://host/?key=secret", "query"},
        {"https://host#secret", "fragment"},
        {"https://host/a/../b", "unusable path"},
        {"https://host//a", "unusable path"},
        {"https://host/a\r\nb", "unusable path"},
        {"https://host/a b", "unusable path"},
        {"https://host:0", "port 0"},
        {"[::1]:00/a", "port 0"},
        {"https://[fe80::1%eth0]", "network interface"},
    };
    struct error err;
    struct endpoint endpoint;
    char url[ADDRESS_SIZE];
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        ASSERT_FAILS(address_parse(cases[i][0], url, &endpoint, &err), STATUS_INVALID, cases[i][1]);
        assert_null(strstr(err.message, "secret"));
    }
    char text[ADDRESS_SIZE + 1] = "https://h/";
    memset(text + 10, 'a', LIMIT_ADDRESS_BYTES - 10);
    ASSERT_OK(address_parse(text, url, &endpoint, &err));
    assert_string_equal(url, text);
    text[9] = 'a';
    ASSERT_FAILS(address_parse(text, url, &endpoint, &err), STATUS_INVALID, "no usable host");
    text[LIMIT_ADDRESS_BYTES] = 'a';
    ASSERT_FAILS(address_parse(text, url, &endpoint, &err), STATUS_INVALID, "longer than 1024");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(endpoints_read_back),
        cmocka_unit_test(bad_endpoints_show_the_right_form),
        cmocka_unit_test(addresses_get_one_spelling),
        cmocka_unit_test(bad_addresses_get_a_reason),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
