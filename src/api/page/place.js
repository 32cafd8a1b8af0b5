// What is shown is said by the URL's fragment, as in `#state=failed&job=ID&task=0`, so a reload or a link keeps it.
// Fields that have `data-place` mirror it.

/** @typedef {Record<string, string | undefined>} Place */

const NO_JOB = { job: "", tasks: "", stage: "", task: "", attempt: "", stream: "" };
const fields = [...document.querySelectorAll("[data-place]")].flatMap((it) =>
  it instanceof HTMLInputElement || it instanceof HTMLSelectElement ? [{ field: it, usual: it.value }] : [],
);

/** @returns {Place} */
export const place = () => Object.fromEntries(new URLSearchParams(location.hash.slice(1)));

/** Leaves out what is empty. @param {Place} values */
export const parameters = (values) =>
  new URLSearchParams(Object.entries(values).flatMap(([name, value]) => (value ? [[name, value]] : [])));

/** @param {Place} changes */
export const linkTo = (changes) => `#${parameters({ ...place(), ...changes })}`;

/** Returns the link to a job, with the filters as they are. An empty id closes the job. @param {string} job */
export const linkToJob = (job) => linkTo({ ...NO_JOB, job });

/** Changes the URL with no step in the browser's history, and no event. @param {Place} changes */
export const amend = (changes) => history.replaceState(null, "", linkTo(changes));

export function mirror() {
  for (const { field, usual } of fields) {
    const wanted = place()[field.name] ?? usual;
    if (field.value !== wanted) field.value = wanted;
    if (field instanceof HTMLSelectElement && field.selectedIndex < 0) field.value = usual;
  }
}

/** @param {() => void} moved */
export function watch(moved) {
  addEventListener("hashchange", moved);
  for (const { field, usual } of fields) {
    field.addEventListener("input", () => {
      amend({ [field.name]: field.value === usual ? "" : field.value });
      moved();
    });
  }
}
