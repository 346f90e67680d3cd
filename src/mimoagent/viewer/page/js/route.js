// The page's whole state is in the URL: #/view?name=value.

export function current() {
  const [, view, query] = location.hash.match(/^#?\/?([^?]*)\??(.*)$/s);
  return { view: view || "overview", params: Object.fromEntries(new URLSearchParams(query)) };
}

export function queryOf(params) {
  return String(
    new URLSearchParams(Object.entries(params).filter(([, value]) => value != null && value !== "")),
  );
}

export function link(view, params = {}) {
  const query = queryOf(params);
  return `#/${view}${query && "?"}${query}`;
}

/** A link to this view with some of its state changed. */
export function changed(params) {
  const here = current();
  return link(here.view, { ...here.params, ...params });
}

export function go(href) {
  location.hash = href;
}

/** For changes that the Back button should not have to undo one by one. */
export function replace(href) {
  location.replace(href);
}
