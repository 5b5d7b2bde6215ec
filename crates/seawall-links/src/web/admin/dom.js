// Building and updating elements. Users' text only ever becomes text nodes.

/**
 * @param {string} selector
 * @param {ParentNode} [parent]
 * @returns {any}
 */
export function $(selector, parent = document) {
  return parent.querySelector(selector);
}

/**
 * For example `make("a.quiet", { href }, "text")`. Children that are false or empty are left out.
 * @param {string} name A tag, and its classes after dots.
 * @param {object} properties
 * @param {...(Node | string | false | null | undefined)} children
 * @returns {any}
 */
export function make(name, properties, ...children) {
  const [tag, ...classes] = name.split(".");
  const element = Object.assign(document.createElement(tag), properties);
  element.classList.add(...classes);
  for (const child of children) {
    if (child) element.append(child);
  }
  return element;
}

/**
 * @param {number} count
 * @param {string} noun
 */
export function counted(count, noun) {
  return `${count.toLocaleString()} ${noun}${count === 1 ? "" : "s"}`;
}

/**
 * Makes `list` show one row for each item. A row whose item has not changed is left alone, so that
 * a click on it is not lost. If the row with the focus goes, the row in its place gets the focus.
 * @template {{ id: number }} Item
 * @param {HTMLElement} list
 * @param {Item[]} items
 * @param {(item: Item) => HTMLElement} makeRow
 */
export function showRows(list, items, makeRow) {
  const oldRows = /** @type {HTMLElement[]} */ ([...list.children]);
  const focused = document.activeElement;
  const focusedIndex = oldRows.findIndex((row) => row.contains(focused));

  const unchanged = new Map(oldRows.map((row) => [row.dataset.item, row]));
  const rows = items.map((item) => {
    const json = JSON.stringify(item);
    const row = unchanged.get(json) ?? makeRow(item);
    Object.assign(row.dataset, { id: item.id, item: json });
    return row;
  });
  const kept = new Set(rows);
  oldRows.filter((row) => !kept.has(row)).forEach((row) => row.remove());
  let next = list.firstElementChild;
  for (const row of rows) {
    if (row === next) next = row.nextElementSibling;
    else list.insertBefore(row, next);
  }

  if (focused && focusedIndex >= 0 && focused !== document.activeElement) {
    const sameItem = rows.find((row) => row.dataset.id === oldRows[focusedIndex].dataset.id);
    const row = sameItem ?? rows[Math.min(focusedIndex, rows.length - 1)];
    const sameControl = row && $(`.${focused.classList[0]}`, row);
    (sameControl ?? list).focus({ preventScroll: true });
  }
}
