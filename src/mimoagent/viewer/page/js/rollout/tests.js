// The result of each test that the grader looked at, those that did not pass first.

import { disclosure, h } from "../dom.js";
import { whole } from "../format.js";
import { card } from "../parts.js";

const SHOWN_AT_ONCE = 30;
const KINDS = { failed: "fail", missing: "fail", skipped: "ungraded", passed: "pass" };
const WORST_FIRST = Object.keys(KINDS);

const isMapOf = (value, isEntry) => value?.constructor === Object && Object.values(value).every(isEntry);
const named = (title) => (tests) =>
  isMapOf(tests, (status) => WORST_FIRST.includes(status)) && [[title, Object.entries(tests)]];
const listed = (lists) =>
  isMapOf(lists, (list) => Array.isArray(list?.success) && Array.isArray(list.failure)) &&
  Object.entries(lists).map(([title, { success, failure }]) => [
    title,
    [...failure.map((name) => [name, "failed"]), ...success.map((name) => [name, "passed"])],
  ]);

// Each reader gives titled lists of names and statuses, or false if a grader put something else there.
const READERS = { tests: named("Required tests"), other_tests: named("Other tests"), tests_status: listed };

/** The fields of `extra` that `testResults` shows. */
export const testFields = (extra) => Object.keys(READERS).filter((name) => READERS[name](extra[name]));

export function testResults(extra, memory) {
  const lists = testFields(extra).flatMap((name) => READERS[name](extra[name]));
  return lists.map(([title, tests]) => tests.length > 0 && list(title, tests, memory));
}

function list(title, tests, memory) {
  const having = (status) => tests.filter((test) => test[1] === status);
  const counts = WORST_FIRST.filter((status) => having(status).length).map(
    (status) => `${whole(having(status).length)} ${status}`,
  );
  const rows = (some) =>
    some.map(([name, status]) =>
      h(".test", h("span.badge", { class: KINDS[status] }, status), h("code", String(name))),
    );
  const ordered = WORST_FIRST.flatMap(having);
  const shown =
    tests.length <= SHOWN_AT_ONCE
      ? tests.length
      : Math.min(SHOWN_AT_ONCE, tests.length - having("passed").length);
  return card(
    [title, h("span.aside", counts.join(", "))],
    rows(ordered.slice(0, shown)),
    shown < tests.length &&
      disclosure(
        "",
        { memory, key: `tests/${title}` },
        `${whole(tests.length - shown)} ${shown ? "more" : "tests"}`,
        () => rows(ordered.slice(shown)),
      ),
  );
}
